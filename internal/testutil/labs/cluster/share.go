package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// The queue has a file for each test that no node has taken. A run on one node has no queue.
const (
	queueDir = "queue"
	queueEnv = "NICLEND_LAB_QUEUE"
	// testsPerNode is how many tests make another boot worth its time.
	testsPerNode = 6
)

func testFlag(name string) string { return flag.Lookup("test." + name).Value.String() }

// shareOut decides how many nodes a run has and, for more than one, fills the queue.
func shareOut(ctx context.Context, shared string) (nodes int, _ error) {
	text := cmp.Or(os.Getenv("NICLEND_CLUSTERS"), "3")
	most, err := strconv.Atoi(text)
	if err != nil || most < 1 {
		return 0, fmt.Errorf("NICLEND_CLUSTERS is %q: want 1 or more", text)
	}
	pattern := cmp.Or(testFlag("run"), ".")
	if testFlag("bench") != "" || strings.Contains(pattern, "/") {
		return 1, nil
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	list, err := labenv.Output(ctx, "", self, "-test.list", pattern)
	if err != nil {
		return 0, err
	}
	tests := slices.DeleteFunc(strings.Fields(list), func(name string) bool { return strings.HasPrefix(name, "Benchmark") })
	if nodes = min(most, len(tests)/testsPerNode); nodes <= 1 {
		return 1, nil
	}
	queue := filepath.Join(shared, queueDir)
	err = os.Mkdir(queue, 0o755)
	for _, test := range tests {
		err = errors.Join(err, os.WriteFile(filepath.Join(queue, test), nil, 0o644))
	}
	return nodes, err
}

// runShare runs the tests that this node can take from the queue, or all if there is none.
func runShare(run func() int) (status int, _ error) {
	queue := os.Getenv(queueEnv)
	if err := os.Unsetenv(queueEnv); err != nil { // a copy that a test starts takes no share
		return 0, err
	}
	tests, err := os.ReadDir(queue)
	if errors.Is(err, fs.ErrNotExist) {
		return run(), nil
	}
	for _, test := range tests {
		switch taken := os.Remove(filepath.Join(queue, test.Name())); {
		case taken == nil:
			if err := flag.Set("test.run", "^"+test.Name()+"$"); err != nil {
				return 0, err
			}
			status = max(status, run())
		case !errors.Is(taken, fs.ErrNotExist):
			return 0, taken
		}
	}
	return status, err
}

// wholeTests passes on one node's output. With hold, it does so a test at a time, so that nodes do not mix theirs.
type wholeTests struct {
	out     io.Writer
	turn    *sync.Mutex
	hold    bool
	pending []byte
}

func (w *wholeTests) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	if w.hold && !bytes.HasSuffix(w.pending, []byte("PASS\n")) && !bytes.HasSuffix(w.pending, []byte("FAIL\n")) {
		return len(p), nil
	}
	return len(p), w.flush()
}

func (w *wholeTests) flush() error {
	w.turn.Lock()
	defer w.turn.Unlock()
	_, err := w.out.Write(w.pending)
	w.pending = nil
	return err
}
