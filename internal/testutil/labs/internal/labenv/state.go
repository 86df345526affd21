package labenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// keepLogs is how long the logs of a failed run stay.
const keepLogs = 24 * time.Hour

// State is the directory of one run of a lab, locked while the run lasts.
type State struct {
	Dir    string
	LogDir string

	lock    *os.File
	release func(dir string) error
}

// NewState makes a directory for a run of the named lab. release, if not nil, frees what a run holds outside its
// directory. It is called by Finish, and here for earlier runs that were killed before they could finish.
func NewState(ctx context.Context, lab string, release func(dir string) error) (*State, error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	runs := filepath.Join(cache, "labs", "runs", lab)
	guard, err := Lock(ctx, runs+".lock")
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	if err := os.MkdirAll(runs, 0o755); err != nil {
		return nil, err
	}
	if err := sweep(runs, release); err != nil {
		fmt.Fprintln(os.Stderr, "lab: clean up after an earlier run:", err)
	}
	dir, err := os.MkdirTemp(runs, "")
	if err != nil {
		return nil, err
	}
	state, err := lockState(ctx, dir, release)
	if err != nil {
		return nil, err
	}
	return state, os.Mkdir(state.LogDir, 0o755)
}

func lockState(ctx context.Context, dir string, release func(string) error) (*State, error) {
	lock, err := Lock(ctx, filepath.Join(dir, "lock"))
	return &State{Dir: dir, LogDir: filepath.Join(dir, "log"), lock: lock, release: release}, err
}

func sweep(runs string, release func(string) error) error {
	entries, err := os.ReadDir(runs)
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for _, entry := range entries {
		if state, busy := lockState(noWait, filepath.Join(runs, entry.Name()), release); busy == nil {
			logs, missing := os.Stat(state.LogDir)
			err = errors.Join(err, state.close(missing == nil && time.Since(logs.ModTime()) < keepLogs))
		}
	}
	return err
}

// Finish ends a run whose outcome is err, and removes its directory. After a failure the logs stay for
// a day, and the returned error says where.
func (s *State) Finish(err error) error {
	if err != nil {
		err = fmt.Errorf("%w\nlogs: %s", err, s.LogDir)
	}
	return errors.Join(err, s.close(err != nil))
}

func (s *State) close(failed bool) error {
	defer s.lock.Close()
	if s.release != nil {
		if err := s.release(s.Dir); err != nil {
			return err
		}
	}
	if !failed {
		return os.RemoveAll(s.Dir)
	}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if name := entry.Name(); name != "log" && name != "lock" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.Dir, name)))
		}
	}
	return err
}
