package nri

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/niclend/niclend/internal/statedir"
)

const recordFormat = 1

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
type records struct{ dir statedir.Dir }

func (r records) create() error {
	if err := os.MkdirAll(string(r.dir), 0o700); err != nil {
		return fmt.Errorf("make the state directory: %w", err)
	}
	return nil
}

func (r records) lockAt(offset int64) statedir.Lock {
	return statedir.ByteLock(filepath.Join(string(r.dir), "lock"), offset)
}

// watchLock is held by the process that updates running pods. Were two to do so,
// the one with the older cache could have the last word and then exit.
func (r records) watchLock() statedir.Lock { return r.lockAt(0) }

// lock orders the two processes of a rolling update on one sandbox. It gives up
// before ctx ends, so that the runtime can still be told who holds the lock.
func (r records) lock(ctx context.Context, id string) (unlock func(), _ error) {
	patience := statedir.Patience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)*2/3)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return r.lockAt(1 + int64(crc32.ChecksumIEEE([]byte(id)))).Acquire(ctx)
}

// prune removes the records of all other sandboxes.
func (r records) prune(alive map[string]bool) error {
	ids, err := r.dir.Keys()
	for _, id := range ids {
		if !alive[id] {
			err = errors.Join(err, r.dir.Remove(id))
		}
	}
	return err
}

// load picks up where another process left off. A record that is missing or
// damaged leaves s.applied as it is, which after a restart is unknown.
func (p *Plugin) load(s *sandbox) error {
	data, err := p.records.dir.Read(s.id)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		s.saved = nil
		return nil
	case err != nil:
		return err
	case bytes.Equal(data, s.saved):
		return nil
	}
	s.saved = data
	rec, applied, err := parseRecord(data)
	if err != nil {
		p.log.Warn("cannot read a pod's last good profiles", "pod", s.pod, "record", p.records.dir.Path(s.id), "error", err)
		return nil
	}
	s.identity, s.applied = rec.Identity, applied
	if rec.Admitted {
		s.state.advance(admitted)
	}
	return nil
}

func (p *Plugin) save(s *sandbox, isAdmitted bool) error {
	if s.applied == nil {
		return nil
	}
	rec := record{Format: recordFormat, Admitted: isAdmitted, Identity: s.identity, Profiles: map[string]json.RawMessage{}}
	for name, profile := range s.applied {
		rec.Profiles[name] = json.RawMessage(profile.spec)
	}
	data, err := json.Marshal(rec)
	if err == nil && !bytes.Equal(data, s.saved) {
		err = p.records.dir.Write(s.id, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the pod's profiles: %w", err)
	}
	s.saved = data
	return nil
}
