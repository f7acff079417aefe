package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/rowferry/rowferry/events"
)

// Show prints a step of a demo and runs it: a command if it starts with "rowferry", and otherwise SQL.
func (r *Rig) Show(ctx context.Context, step string, variables []string, execute func(sql string) error) error {
	command, isCommand := strings.CutPrefix(step, "rowferry ")
	if !isCommand {
		fmt.Printf("sql> %s;\n", step)
		return execute(step)
	}
	fmt.Printf("\n$ %s\n", step)
	output, err := Output(r.Command(ctx, variables, strings.Fields(command)...))
	if err == nil && command == "tail" {
		output, err = abridge(output)
	}
	if err == nil {
		fmt.Printf("%s\n", output)
	}
	return err
}

// abridge shows each event on a short line, and the last in full.
func abridge(lines []byte) ([]byte, error) {
	var text bytes.Buffer
	var last []byte
	for last = range bytes.Lines(lines) {
		var record events.Record
		if err := json.Unmarshal(last, &record); err != nil {
			return nil, err
		}
		event, err := events.Decode(record.Value)
		if err != nil {
			return nil, err
		}
		row := string(event.After)
		if row == "" {
			row = "null"
		}
		fmt.Fprintf(&text, "%s  op=%s  key=%s  after=%s\n", record.Topic, event.Op, record.Key, row)
	}
	text.WriteString("\nThose are abridged. The last one in full:\n")
	err := json.Indent(&text, last, "", "  ")
	return text.Bytes(), err
}
