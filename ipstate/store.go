package ipstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// formatVersion is the version of the records that this release writes. It
// changes only when an older release could not return a NIC from a newer record.
const formatVersion = 1

var (
	// ErrDamaged means that a record cannot be understood. The file is left as it is.
	ErrDamaged = errors.New("damaged record")
	// ErrNewerFormat means that a later release wrote a record. The file is left as it is.
	ErrNewerFormat = errors.New("record is from a newer release")
)

// Record is what is kept about one NIC while it is away.
type Record struct {
	// Key names the NIC.
	Key string `json:"key"`
	// Holder says who has it. It can be read from any version of the format, and
	// from a record that is cut short.
	Holder string `json:"holder,omitempty"`
	// Detail is the caller's own JSON.
	Detail json.RawMessage `json:"detail,omitempty"`
	State  *State          `json:"state,omitempty"`
}

// envelope is a record as it is on disk.
type envelope struct {
	Version int    `json:"version"`
	BootID  string `json:"bootID"`
	Record
}

// Store keeps one JSON file for each record in a directory that any number of
// processes share. Hold a key's Lock to write or remove its record.
//
// Records last for one boot, since a reboot ends every namespace and the host
// configures its NICs anew. So a write is a rename with no fsync.
type Store struct {
	dir    string
	bootID func() (string, error)

	mu     sync.Mutex
	peeked map[string]peeked // by key; a daemon peeks at every record for each loan
}

// peeked is the head of a file with the given content.
type peeked struct {
	sum  uint64
	seed maphash.Seed
	head envelope
}

// NewStore returns the store in dir, which is created when first needed.
func NewStore(dir string) *Store {
	return &Store{dir: dir, peeked: map[string]peeked{}, bootID: sync.OnceValues(func() (string, error) {
		id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
		return string(bytes.TrimSpace(id)), err
	})}
}

const recordSuffix = ".json"

func (s *Store) path(key, suffix string) string {
	return filepath.Join(s.dir, url.PathEscape(key)+suffix)
}

// Keys lists the keys that have a file, including any from an earlier boot.
func (s *Store) Keys() (keys []string, _ error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), recordSuffix); ok {
			if key, err := url.PathUnescape(name); err == nil {
				keys = append(keys, key)
			}
		}
	}
	return keys, err
}

// Read returns a record. It needs no lock. The error matches fs.ErrNotExist if
// there is none from this boot. With ErrDamaged and ErrNewerFormat, the Record
// has its Key and, if that much could be read, its Holder.
func (s *Store) Read(key string) (Record, error) { return s.read(key, true) }

// Peek is like Read but leaves out the State, which is most of the work.
func (s *Store) Peek(key string) (Record, error) { return s.read(key, false) }

func (s *Store) read(key string, whole bool) (Record, error) {
	path := s.path(key, recordSuffix)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return Record{}, err
	}
	var e envelope
	switch {
	case err != nil:
	case whole:
		err = json.Unmarshal(data, &e)
	default:
		e, err = s.peek(key, data)
	}
	if err != nil {
		e = head(data)
	}
	bootID, bootErr := s.bootID()
	switch {
	case bootErr != nil:
		return Record{}, fmt.Errorf("boot ID: %s", bootErr.Error()) // must not pass for a missing record
	case e.Version > formatVersion:
		err = fmt.Errorf("%s: %w: format %d, and this one reads up to %d", path, ErrNewerFormat, e.Version, formatVersion)
	case e.BootID != "" && e.BootID != bootID:
		return Record{}, fmt.Errorf("%s is from an earlier boot: %w", path, fs.ErrNotExist)
	case err != nil:
		err = fmt.Errorf("%s: %w: %w", path, ErrDamaged, err)
	case e.Version < 1 || e.BootID == "" || e.Key != key || e.State != nil && e.State.Link.Name == "":
		err = fmt.Errorf("%s: %w: its version, boot ID, key or link is missing or wrong", path, ErrDamaged)
	default:
		return e.Record, nil
	}
	return Record{Key: key, Holder: e.Holder}, err
}

func (s *Store) peek(key string, data []byte) (envelope, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.peeked[key]
	if !ok || p.sum != maphash.Bytes(p.seed, data) {
		if !json.Valid(data) {
			return envelope{}, json.Unmarshal(data, new(envelope))
		}
		const most = 1024 // keys come and go with children
		if len(s.peeked) >= most {
			clear(s.peeked)
		}
		p = peeked{seed: maphash.MakeSeed(), head: head(data)}
		p.sum = maphash.Bytes(p.seed, data)
		s.peeked[key] = p
	}
	p.head.Detail = bytes.Clone(p.head.Detail)
	return p.head, nil
}

// head reads the fields that come before the state, as far as they can be read.
func head(data []byte) (e envelope) {
	d := json.NewDecoder(bytes.NewReader(data))
	_, err := d.Token()
	for err == nil && (e.Detail == nil || e.Holder == "" || e.Key == "" || e.BootID == "" || e.Version == 0) {
		var name json.Token
		switch name, err = d.Token(); name {
		case "version":
			err = d.Decode(&e.Version)
		case "bootID":
			err = d.Decode(&e.BootID)
		case "key":
			err = d.Decode(&e.Key)
		case "holder":
			err = d.Decode(&e.Holder)
		case "detail":
			err = d.Decode(&e.Detail)
		default:
			err = errors.Join(err, d.Decode(new(json.RawMessage)))
		}
	}
	return e
}

// Write replaces a record at once: readers see all of the old or all of the new.
func (s *Store) Write(r Record) error {
	bootID, err := s.bootID()
	if err != nil {
		return err
	}
	data, err := json.Marshal(envelope{Version: formatVersion, BootID: bootID, Record: r})
	if err != nil {
		return err
	}
	temp := s.path(r.Key, tempSuffix)
	if err = os.WriteFile(temp, append(data, '\n'), 0o600); err == nil {
		err = os.Rename(temp, s.path(r.Key, recordSuffix))
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// Remove deletes a record. One that is not there is no error.
func (s *Store) Remove(key string) error {
	if err := os.Remove(s.path(key, recordSuffix)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
