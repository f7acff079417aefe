package telemetry

import (
	"encoding/json"
	"slices"
	"time"
)

// usuallyZero are the metrics that CloudWatch gets only while they are not. It bills a metric by the hours in which it has values.
var usuallyZero = []Metric{Errors, Paused, SnapshotsPending, SnapshotRowsLeft}

// EMF is a line in CloudWatch's embedded metric format. It makes no metric of Runs, which Lambda counts for free.
func EMF(pipeline string, sample Sample) []byte {
	line := sample.values()
	var billed []map[string]string
	for _, metric := range Metrics() {
		if _, known := line[metric.Name]; known && metric != Runs && (sample[metric] != 0 || !slices.Contains(usuallyZero, metric)) {
			billed = append(billed, map[string]string{"Name": metric.Name, "Unit": metric.unit})
		}
	}
	line["pipeline"] = pipeline
	line["_aws"] = map[string]any{
		"Timestamp":         time.Now().UnixMilli(),
		"CloudWatchMetrics": []map[string]any{{"Namespace": "rowferry", "Dimensions": [][]string{{"pipeline"}}, "Metrics": billed}},
	}
	return encode(line)
}

// LogEntry is a line for Cloud Logging's log-based metrics, and for queries in Application Insights.
func LogEntry(pipeline string, sample Sample) []byte {
	return encode(map[string]any{"severity": "INFO", "message": "rowferry_metrics", "pipeline": pipeline, "metrics": sample.values()})
}

// values leaves out a paused pipeline's lag, which grows by a person's wish and must page nobody.
func (s Sample) values() map[string]any {
	values := map[string]any{}
	for metric, value := range s {
		if metric != LagSeconds || s[Paused] == 0 {
			values[metric.Name] = value
		}
	}
	return values
}

func encode(line map[string]any) []byte {
	text, _ := json.Marshal(line) // It holds only strings and finite numbers.
	return append(text, '\n')
}
