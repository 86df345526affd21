package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestAgainstAFakeNicctl(t *testing.T) {
	dir, err := filepath.Abs("testdata/fake")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for address, want := range map[string]string{
		"0000:41:00.0": "<nil>",
		"0000:81:00.0": "did not clear",
		"0000:42:00.0": "does not list 0000:42:00.0",
		"":             "is not set",
	} {
		if err := clearQueuePairs(address); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", address, err, want)
		}
	}
}
