package sqlserver

import (
	"reflect"
	"testing"

	"github.com/rowferry/rowferry/poller/internal/state"
)

func TestLSNs(t *testing.T) {
	var l lsn
	if err := l.UnmarshalText([]byte("0x0000002700000758FFFF")); err != nil || l.String() != "00000027:00000758:ffff" {
		t.Fatalf("got %s, %v", l, err)
	}
	if next := l.next(); next.String() != "00000027:00000759:0000" || next.previous() != l || !l.below(next) {
		t.Errorf("after %s comes %s", l, next)
	}
	if l.UnmarshalText([]byte("27:758:5")) == nil {
		t.Error("a short LSN passed")
	}
}

func TestPositionsKeepTheirTextAndOrder(t *testing.T) {
	previous := ""
	for _, c := range []struct {
		at   logPosition
		text string
	}{
		{logPosition{epoch: "e", place: place{commit: lsn{9: 1}}}, "e-00000000000000000001-0000000000000"},
		{logPosition{epoch: "e", place: place{commit: lsn{9: 1}}, window: 0x1a}, "e-00000000000000000001-000000000001a"},
		{logPosition{epoch: "e", place: place{lsn{9: 1}, 0, lsn{9: 9}, opInsert}, inside: true}, "e-00000000000000000001-1000000000000000000000000000920"},
		{logPosition{epoch: "e", place: place{lsn{9: 1}, 2, lsn{9: 3}, opBefore}, inside: true}, "e-00000000000000000001-1000000020000000000000000000330"},
		{logPosition{epoch: "e", place: place{commit: lsn{9: 2}}}, "e-00000000000000000002-0000000000000"},
	} {
		if got := c.at.String(); got != c.text || got <= previous {
			t.Errorf("got %s after %s, want %s", got, previous, c.text)
		}
		var read logPosition
		// No checkpoint is at a window. One between the halves of a key change reads both again.
		if err := read.parse(c.text[:len(c.text)-1] + "1"); c.at.window == 0 && (err != nil || read != c.at) {
			t.Errorf("%s was read as %+v, %v", c.text, read, err)
		}
		previous = c.text
	}
	for _, text := range []string{"", "e-00000000000000000001-", "e-0000000000000001-0000000000000", "e-00000000000000000001-10"} {
		if new(logPosition).parse(text) == nil {
			t.Errorf("%q passed for a position", text)
		}
	}
}

func TestACheckpointIsWrittenAsItWasRead(t *testing.T) {
	saved := state.Checkpoint{
		Position: "e-00000000000000000001-0000000000000", Tables: []state.Table{{ID: "5", Binding: "7 00000000:00000000:0001 true an instance"}},
		Source: []byte(`{"database":"d","server":"s","anchor":{"lsn":"00000000:00000000:0001","stamp":"1/00"},"direct":true,"hidden":{"5":{"2":"s.t.c"}}}`),
	}
	if c, err := parseCheckpoint(saved); err != nil || !reflect.DeepEqual(c.encode(), saved) || c.table("5").instanceName != "an instance" {
		t.Errorf("got %+v, %v", c, err)
	}
	saved.Tables[0].Binding = "7"
	if _, err := parseCheckpoint(saved); err == nil {
		t.Error("a table without an instance passed")
	}
}
