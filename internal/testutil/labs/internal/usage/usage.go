// Package usage watches a process for leaks during a soak.
package usage

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

// Usage is what a process holds at one moment.
type Usage struct {
	ResidentKiB, Descriptors int
}

// Of reads a process's usage. It is zero for one that has ended.
func Of(pid int) (u Usage) {
	var size, pages int
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(statm), &size, &pages)
	fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return Usage{pages * os.Getpagesize() >> 10, len(fds)}
}

// ExpectFlat compares the second quarter of the samples, when the process has
// warmed up, with the last.
func ExpectFlat(t testing.TB, what string, samples []Usage) {
	t.Helper()
	quarter := len(samples) / 4
	if quarter == 0 {
		t.Fatalf("%s: only %d samples", what, len(samples))
	}
	early, late := typical(samples[quarter:2*quarter]), typical(samples[3*quarter:])
	t.Logf("%s: %.1f MiB and %d descriptors early, %.1f MiB and %d late",
		what, float64(early.ResidentKiB)/1024, early.Descriptors, float64(late.ResidentKiB)/1024, late.Descriptors)
	if early.Descriptors == 0 || late.ResidentKiB > early.ResidentKiB*115/100 || late.Descriptors > early.Descriptors+2 {
		t.Errorf("%s is not flat", what)
	}
}

// typical gives the median memory, and the fewest descriptors, as a call in
// progress holds several.
func typical(samples []Usage) Usage {
	sorted := slices.SortedFunc(slices.Values(samples), func(a, b Usage) int { return a.ResidentKiB - b.ResidentKiB })
	fewest := slices.MinFunc(samples, func(a, b Usage) int { return a.Descriptors - b.Descriptors })
	return Usage{sorted[len(sorted)/2].ResidentKiB, fewest.Descriptors}
}
