// Package monitor serves the health and the Prometheus metrics of a process that polls in a loop.
package monitor

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/shared/telemetry"
)

type monitor struct {
	pipeline string
	// timeout is how long a poll and the pause after it can take.
	timeout time.Duration

	mu     sync.Mutex
	values telemetry.Sample
	heard  time.Time
	failed bool
}

// Serve listens until ctx ends, and returns the function that takes each poll's sample.
func Serve(ctx context.Context, address, pipeline string, timeout time.Duration) (func(telemetry.Sample), error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, settings.Errorf("--listen must be a free address, such as 127.0.0.1:9187, or :9187 in a container: %v", err)
	}
	m := &monitor{pipeline: pipeline, timeout: timeout, heard: time.Now(), values: telemetry.Sample{telemetry.Runs: 0, telemetry.Errors: 0, telemetry.Events: 0}}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { m.answer(w, false) })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { m.answer(w, true) })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends only when it is closed.
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return m.observe, nil
}

func (m *monitor) observe(sample telemetry.Sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heard, m.failed = time.Now(), sample[telemetry.Errors] > 0
	for metric, value := range sample {
		if metric.Summed {
			value += m.values[metric]
		}
		m.values[metric] = value
	}
}

// answer keeps a failing poll out of liveness: a restart fixes neither a stream nor a database.
func (m *monitor) answer(w http.ResponseWriter, mustSucceed bool) {
	m.mu.Lock()
	silence, failed := time.Since(m.heard), m.failed
	m.mu.Unlock()
	switch {
	case silence > m.timeout:
		http.Error(w, fmt.Sprintf("no poll has ended for %s", silence.Round(time.Second)), http.StatusServiceUnavailable)
	case failed && mustSucceed:
		http.Error(w, "the last poll failed: see `rowferry status`", http.StatusServiceUnavailable)
	default:
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// Describe implements prometheus.Collector. It describes nothing, since the source decides which metrics there are.
func (m *monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *monitor) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for metric, value := range m.values {
		name, kind := "rowferry_"+metric.Name, prometheus.GaugeValue
		if metric.Summed {
			name, kind = name+"_total", prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, metric.Help, nil, prometheus.Labels{"pipeline": m.pipeline}), kind, value)
	}
}
