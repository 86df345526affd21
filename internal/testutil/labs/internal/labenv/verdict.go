package labenv

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Verdict passes the output of verbose test binaries on, and notes what their exit status hides.
type Verdict struct {
	Out io.Writer

	line    []byte
	passed  int
	skipped []string
}

// Write implements [io.Writer].
func (v *Verdict) Write(p []byte) (int, error) {
	v.line = append(v.line, p...)
	for {
		line, rest, complete := bytes.Cut(v.line, []byte("\n"))
		if !complete {
			return v.Out.Write(p)
		}
		text := strings.TrimLeft(string(line), "\x16 ") // go test -json marks lines with ^V
		if name, ok := strings.CutPrefix(text, "--- SKIP: "); ok {
			v.skipped = append(v.skipped, name)
		} else if strings.HasPrefix(text, "--- PASS: ") || strings.HasPrefix(text, "Benchmark") {
			v.passed++
		}
		v.line = rest
	}
}

// Err returns an error if a test was skipped or none passed.
func (v *Verdict) Err() error {
	if len(v.skipped) > 0 {
		return fmt.Errorf("a skipped test fails the run: %s", strings.Join(v.skipped, ", "))
	}
	if v.passed == 0 {
		return errors.New("no test ran")
	}
	return nil
}
