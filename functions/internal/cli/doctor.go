package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller/pipeline"
)

func (a *app) doctorCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong, and show the fix",
		Long: `Doctor checks the source, the stream and the store, before or after setup. It changes
nothing. It exits with 1 on a fault, and with 0 on mere advice.`,
		Example: `  rowferry doctor
  rowferry doctor --json | jq '.findings[] | select(.fault)'`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, in *invocation.Invocation, _ []string) error {
			diagnosis, err := in.Doctor(ctx)
			switch {
			case err != nil:
				return err
			case asJSON || a.inFunction:
				a.report(diagnosis)
			default:
				a.report(screen(describeDiagnosis(diagnosis)))
			}
			// A function that failed could not show its findings.
			if !diagnosis.Healthy && !a.inFunction {
				return errors.New("the pipeline has a fault")
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return command
}

func describeDiagnosis(d pipeline.Diagnosis) string {
	if len(d.Findings) == 0 {
		return "Nothing is wrong with the source, the stream or the store.\n"
	}
	var paragraphs []string
	for _, f := range d.Findings {
		kind := "ADVICE"
		if f.Fault {
			kind = "FAULT"
		}
		text := fmt.Sprintf("%s %s\n  %s\n  %s\n", kind, f.Check, strings.ReplaceAll(printable(f.Problem), "\n", "\n  "), printable(f.Fix))
		for _, sql := range f.SQL {
			text += "    " + printable(sql) + ";\n"
		}
		for _, command := range f.Commands {
			text += "    " + printable(command) + "\n"
		}
		paragraphs = append(paragraphs, text)
	}
	return strings.Join(paragraphs, "\n")
}
