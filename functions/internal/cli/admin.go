package cli

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/functions/internal/host"
	"github.com/rowferry/rowferry/shared/settings"
)

// Admin runs a command for the admin function, and returns what it would print. It takes no setting.
func Admin(ctx context.Context, h *host.Host, name string, args []string) (answer any, _ error) {
	a := &app{host: h, inFunction: true, report: func(result any) { answer = result }}
	commands := append(a.shortCommands(), a.operatingCommands()...)
	var names []string
	for _, command := range commands {
		names = append(names, command.Name())
	}
	if !slices.Contains(names, name) {
		return nil, settings.Errorf("the admin function's command must be one of: %s", strings.Join(names, ", "))
	}
	var help strings.Builder
	root := a.root(commands...)
	root.SetOut(&help)
	root.SetErr(io.Discard)
	root.SetArgs(append([]string{name}, args...))
	err := root.ExecuteContext(ctx)
	if help.Len() > 0 {
		answer = map[string]string{"help": help.String()}
	}
	return answer, err
}
