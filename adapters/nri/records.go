package nri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/adapters/internal/atomicfile"
	"github.com/niclend/niclend/internal/wait"
)

const recordFormat = 1

// watchLock is held by the process that updates running pods. Were two to do so,
// the one with the older cache could have the last word and then exit.
const watchLock = ""

// record is what must outlast the process for one sandbox. The API server has
// only a profile's latest version, which may be a bad one.
type record struct {
	Format int `json:"format"`
	// Admitted says that the pod has had all its profiles at some time.
	Admitted bool     `json:"admitted"`
	Identity identity `json:"identity"`
	// Profiles holds the specs that are in force, by name.
	Profiles map[string]json.RawMessage `json:"profiles,omitempty"`
}

func parseRecord(data []byte) (rec record, applied set, err error) {
	if err := json.Unmarshal(data, &rec); err != nil {
		return rec, nil, err
	}
	if rec.Format != recordFormat {
		return rec, nil, fmt.Errorf("format is %d, and this version knows %d", rec.Format, recordFormat)
	}
	applied = set{}
	for name, spec := range rec.Profiles {
		if applied[name] = parseProfile(name, string(spec)); applied[name].err != nil {
			return rec, nil, &profileError{name, applied[name].err}
		}
	}
	return rec, applied, nil
}

// records is a directory with a file for each running sandbox.
type records string

func (r records) create() error {
	if err := os.MkdirAll(string(r), 0o700); err != nil {
		return fmt.Errorf("make the state directory: %w", err)
	}
	return nil
}

func (r records) path(id string) string {
	return filepath.Join(string(r), url.PathEscape(id)+".json")
}

// lock orders the two processes of a rolling update on one sandbox, or on
// watchLock. It takes one byte of a shared file, which leaves nothing to clean
// up. It fails only if ctx ends: where no lock can be had no record can be
// written either, and that is reported for the pods that it matters to.
func (r records) lock(ctx context.Context, id string, poll time.Duration) (unlock func(), err error) {
	file, err := os.OpenFile(filepath.Join(string(r), "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}, nil
	}
	region := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	if id != watchLock {
		region.Start = 1 + int64(crc32.ChecksumIEEE([]byte(id)))
	}
	for errors.Is(unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &region), unix.EAGAIN) {
		if !wait.For(ctx, poll) {
			_ = file.Close()
			return nil, fmt.Errorf("waiting for another instance of the plugin: %w", ctx.Err())
		}
	}
	return func() { _ = file.Close() }, nil
}

// read returns nil if there is no record.
func (r records) read(id string) ([]byte, error) {
	data, err := os.ReadFile(r.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (r records) write(id string, data []byte) error {
	return atomicfile.Write(r.path(id), data, 0o600)
}

func (r records) remove(id string) error { return atomicfile.Remove(r.path(id)) }

// prune removes the records of all other sandboxes.
func (r records) prune(alive map[string]bool) error {
	files, err := os.ReadDir(string(r))
	for _, file := range files {
		name, ours := strings.CutSuffix(file.Name(), ".json")
		if id, _ := url.PathUnescape(name); ours && !alive[id] {
			err = errors.Join(err, atomicfile.Remove(filepath.Join(string(r), file.Name())))
		}
	}
	return err
}
