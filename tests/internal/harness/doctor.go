package harness

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// Doctor runs it, and checks that its exit code agrees with its findings.
func (p *Pipeline) Doctor() (diagnosis pipeline.Diagnosis) {
	p.T.Helper()
	o := p.Run("doctor", "--json")
	if err := json.Unmarshal([]byte(o.Stdout), &diagnosis); err != nil {
		p.T.Fatalf("doctor exited with %d:\n%s%s", o.Code, o.Stdout, o.Stderr)
	}
	faulty := slices.ContainsFunc(diagnosis.Findings, func(f poller.Finding) bool { return f.Fault })
	if diagnosis.Healthy == faulty || (o.Code == 0) == faulty {
		p.T.Fatalf("doctor exited with %d on:\n%s", o.Code, o.Stdout)
	}
	return diagnosis
}

// Findings are doctor's of one kind.
func (p *Pipeline) Findings(check string) []poller.Finding {
	p.T.Helper()
	return slices.DeleteFunc(p.Doctor().Findings, func(f poller.Finding) bool { return f.Check != check })
}

// Fix expects a finding, applies what doctor printed, and expects the finding to be gone.
// exec runs one statement. byHand, which may be nil, is the part that the fix gives in words;
// it comes between the SQL and the commands.
func (p *Pipeline) Fix(check string, fault bool, exec func(sql string), byHand func()) {
	p.T.Helper()
	diagnosis := p.Doctor()
	i := slices.IndexFunc(diagnosis.Findings, func(f poller.Finding) bool { return f.Check == check })
	if i < 0 {
		p.T.Fatalf("doctor did not find %s: %+v", check, diagnosis.Findings)
	}
	finding := diagnosis.Findings[i]
	if finding.Fault != fault || finding.Problem == "" || finding.Fix == "" {
		p.T.Fatalf("want a fault: %t, with a problem and a fix, got %+v", fault, finding)
	}
	for _, sql := range finding.SQL {
		exec(sql)
	}
	if byHand != nil {
		byHand()
	}
	for _, command := range finding.Commands {
		p.Must(words(strings.TrimPrefix(command, "rowferry "))...)
	}
	// A reloaded setting takes a moment.
	for attempt := 0; len(p.Findings(check)) > 0; attempt++ {
		if attempt == 30 {
			p.T.Fatalf("the fix did not clear %+v", p.Findings(check))
		}
	}
}

// words splits a command as a shell would, for the quoting that doctor uses.
func words(command string) (all []string) {
	for i, part := range strings.Split(command, "'") {
		if i%2 == 1 {
			all = append(all, part)
		} else {
			all = append(all, strings.Fields(part)...)
		}
	}
	return all
}

// Status runs it.
func (p *Pipeline) Status() (status pipeline.Status) {
	p.T.Helper()
	testbed.Must(p.T, json.Unmarshal([]byte(p.Must("status", "--json").Stdout), &status))
	return status
}
