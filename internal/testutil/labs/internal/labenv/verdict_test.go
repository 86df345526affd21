package labenv_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

func TestVerdict(t *testing.T) {
	for output, wantErr := range map[string]bool{
		"--- PASS: TestA (0.00s)\nPASS\n":                                  false,
		"--- PASS: TestA (0.00s)\n    --- SKIP: TestA/b (0.00s)\nPASS\n":   true,
		"\x16--- PASS: TestA (0.00s)\n\x16--- SKIP: TestB (0.00s)\nPASS\n": true,
		"testing: warning: no tests to run\nPASS\n":                        true,
	} {
		var passedOn strings.Builder
		verdict := labenv.Verdict{Out: &passedOn}
		if _, err := io.Copy(&verdict, iotest.OneByteReader(strings.NewReader(output))); err != nil {
			t.Fatal(err)
		}
		if err := verdict.Err(); (err != nil) != wantErr || passedOn.String() != output {
			t.Errorf("%q: error %v, passed on %q", output, err, &passedOn)
		}
	}
}
