package nri

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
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

// read returns nil if there is no record.
func (r records) read(id string) (*record, error) {
	data, err := os.ReadFile(r.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var rec record
	if err == nil {
		err = json.Unmarshal(data, &rec)
	}
	if err == nil && rec.Format != recordFormat {
		err = fmt.Errorf("format is %d, and this version knows %d", rec.Format, recordFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("record %s: %w", r.path(id), err)
	}
	return &rec, nil
}

// write replaces a record by rename. The temporary name is unique, as a rolling
// update runs two processes.
func (r records) write(id string, data []byte) error {
	file, err := os.CreateTemp(string(r), filepath.Base(r.path(id))+".*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), r.path(id))
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

func (r records) remove(id string) error { return removeFile(r.path(id)) }

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// prune removes the files, temporary ones too, of all other sandboxes.
func (r records) prune(alive map[string]bool) error {
	files, err := os.ReadDir(string(r))
	for _, file := range files {
		name, _, ours := strings.Cut(file.Name(), ".json")
		if id, _ := url.PathUnescape(name); ours && !alive[id] {
			err = errors.Join(err, removeFile(filepath.Join(string(r), file.Name())))
		}
	}
	return err
}
