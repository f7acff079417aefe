package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// endedServerSeconds is the processor time of all the server's processes that have ended.
func (b *bench) endedServerSeconds() float64 {
	lockFile, _ := os.ReadFile(filepath.Join(b.Server.DataDir(), "postmaster.pid"))
	first, _, _ := strings.Cut(string(lockFile), "\n")
	postmaster, _ := strconv.Atoi(first)
	return processSeconds(postmaster, 15)
}

// processSeconds adds the user's and the system's time, which stand at this field of stat and the next.
func processSeconds(pid, field int) float64 {
	const ticksPerSecond = 100
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat))
	if len(fields) <= field+1 {
		return 0 // The system has no /proc.
	}
	user, _ := strconv.ParseFloat(fields[field], 64)
	system, _ := strconv.ParseFloat(fields[field+1], 64)
	return (user + system) / ticksPerSecond
}
