package sqlserver

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		`sqlserver://u:p%3B@h:1444?database=d`:                                 `u p; h  1444 d true`,
		`sqlserver://u:p@h/two?databaseName=d&encrypt=false`:                   `u p h two 0 d false`,
		`sqlserver://u:p@h/?database=d`:                                        `u p h  0 d true`,
		`Server=tcp:h,1444;Initial Catalog=d;User ID=u;Password="a;""b"`:       `u a;"b h  1444 d true`,
		`Data Source=h\two;Database=d;UID=u;PWD='a;''b';`:                      `u a;'b h two 0 d true`,
		`Server=h;Database=d;UID=u;PWD={a;}}b};Encrypt=False`:                  `u a;}b h  0 d false`,
		`jdbc:sqlserver://h:1444;databaseName=d;user=u;password={a;b}`:         `u a;b h  1444 d true`,
		`jdbc:sqlserver://;serverName=h;instanceName=two;database=d;user=u@h;`: `u  h two 0 d true`,
	} {
		c, err := Parse("SOURCE", text)
		if err != nil || !Recognizes(text) {
			t.Fatalf("%s: %v", text, err)
		}
		if got := fmt.Sprintf("%s %s %s %s %d %s %t", c.userName(), c.Password, c.Host, c.Instance, c.Port, c.Database, c.Encrypted()); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestParseRefusesWithoutShowingThePassword(t *testing.T) {
	for text, problem := range map[string]string{
		"sqlserver://u:hush@h":                               "names no database",
		"sqlserver://u:1/hush@h?database=d":                  "not a valid URL",
		"sqlserver://u:1#hush@h?database=d":                  "not a valid URL",
		"sqlserver://u:hush@h?database=d&encrypt=strict;x=1": "options are not valid",
		"Server=;Database=d;PWD=hush":                        "names no server",
		"Server=h;Database=d;hush":                           "name=value",
		"Server=h,hush;Database=d":                           "check its port",
	} {
		if _, err := Parse("SOURCE", text); err == nil || !strings.Contains(err.Error(), problem) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %s", text, err, problem)
		}
	}
}

func TestAnySpellingOfReadOnlyReachesAReplica(t *testing.T) {
	if c, err := Parse("SOURCE", "Server=h;Database=d;Application Intent=readonly"); err != nil || !c.ReadOnlyIntent {
		t.Errorf("got %+v, %v", c, err)
	}
}
