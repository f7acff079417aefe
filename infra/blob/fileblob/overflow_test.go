package fileblob

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPutReplacesTheFileAtAnAbsoluteURL(t *testing.T) {
	t.Chdir(t.TempDir())
	overflow := New("big events")
	for _, body := range []string{"a long first body", "second"} {
		url, err := overflow.Put(t.Context(), "shop/ab.json", []byte(body))
		if err != nil || !strings.HasPrefix(url, "file:///") || !strings.HasSuffix(url, "/big%20events/shop/ab.json") {
			t.Fatalf("got %q (%v)", url, err)
		}
		if got, err := os.ReadFile(filepath.Join("big events", "shop", "ab.json")); err != nil || string(got) != body {
			t.Errorf("the file holds %q (%v), want %q", got, err, body)
		}
	}
	if _, err := overflow.Put(t.Context(), "../ab.json", nil); err == nil {
		t.Error("a name led out of the folder")
	}
}
