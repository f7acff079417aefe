package testbed

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

const deaggregatorScript = `
const library = require(process.argv[1]), parts = [];
for (const record of JSON.parse(require("fs").readFileSync(0))) {
	library.deaggregate({partitionKey: record.PartitionKey, data: record.Data}, true,
		(_, part) => parts.push({PartitionKey: part.partitionKey, ExplicitHashKey: part.explicitPartitionKey, Data: part.data}),
		error => { if (error) { console.error(error); process.exit(1); } });
}
console.log(JSON.stringify(parts));
`

// KinesisPart is a message as a consumer of aggregates sees it.
type KinesisPart struct {
	KinesisRecord
	ExplicitHashKey string
}

// Deaggregate unpacks records with AWS's own library, which also checks their sums.
func Deaggregate(t testing.TB, records []KinesisRecord) (parts []KinesisPart) {
	t.Helper()
	node, err := findProgram("node")
	Must(t, err)
	module := tool("deaggregator", "node_modules", "aws-kinesis-agg")
	if _, err := os.Stat(module); err != nil {
		Must(t, &MissingError{"deaggregator"})
	}
	input, err := json.Marshal(records)
	Must(t, err)
	command := exec.CommandContext(t.Context(), node, "-e", deaggregatorScript, module)
	command.Stdin, command.Stderr = bytes.NewReader(input), os.Stderr
	output, err := command.Output()
	Must(t, err)
	Must(t, json.Unmarshal(output, &parts))
	return parts
}
