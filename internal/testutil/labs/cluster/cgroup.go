package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

const cgroupRoot = "/sys/fs/cgroup"

// makeCgroups gives the run one cgroup in each hierarchy, and lists them in state/cgroups first.
func makeCgroups(state string) error {
	parents, err := cgroupParents()
	if err != nil {
		return err
	}
	name := "niclend-lab-" + filepath.Base(state)
	var list strings.Builder
	for _, parent := range parents {
		fmt.Fprintln(&list, filepath.Join(parent, name))
	}
	if err := os.WriteFile(filepath.Join(state, "cgroups"), []byte(list.String()), 0o644); err != nil {
		return err
	}
	for _, parent := range parents {
		if err := os.Mkdir(filepath.Join(parent, name), 0o755); err != nil {
			return err
		}
		if !strings.HasPrefix(parent, cgroupRoot+"/cpuset") {
			continue
		}
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} { // a new v1 cpuset has none
			value, err := os.ReadFile(filepath.Join(parent, file))
			if err == nil {
				err = os.WriteFile(filepath.Join(parent, name, file), value, 0o644)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// cgroupParents returns the caller's own cgroups, or the nearest that can serve, so that its limits hold.
func cgroupParents() ([]string, error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("statfs %s: %w", cgroupRoot, err)
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var parents []string
	for line := range strings.Lines(string(own)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(line, ":")
		if root.Type == unix.CGROUP2_SUPER_MAGIC {
			if controllers == "" {
				parent, err := delegatingAncestor(filepath.Join(cgroupRoot, path))
				return []string{parent}, err
			}
			continue
		}
		hierarchy := strings.TrimPrefix(controllers, "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		dir := filepath.Join(cgroupRoot, hierarchy, path)
		if _, err := os.Stat(dir); err != nil {
			dir = filepath.Join(cgroupRoot, hierarchy) // a container has its own mounted as the root
		}
		if _, err := os.Stat(dir); err == nil {
			parents = append(parents, dir)
		}
	}
	return parents, nil
}

// delegatingAncestor returns the nearest v2 cgroup, from dir up, whose children get the controllers that kubelet needs.
func delegatingAncestor(dir string) (string, error) {
	needed := []string{"cpu", "memory", "pids"}
	for ; strings.HasPrefix(dir, cgroupRoot); dir = filepath.Dir(dir) {
		enabled, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err != nil {
			return "", err
		}
		if !slices.ContainsFunc(needed, func(c string) bool { return !slices.Contains(strings.Fields(string(enabled)), c) }) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the lab needs the controllers %v in %s/cgroup.subtree_control", needed, cgroupRoot)
}

// removeCgroups removes what makeCgroups made, with everything that kubelet made below it.
func removeCgroups(state string) error {
	list, err := os.ReadFile(filepath.Join(state, "cgroups"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for dir := range strings.Lines(string(list)) {
		dir = strings.TrimSpace(dir)
		err = errors.Join(err, labenv.Poll("the removal of "+dir, func() error { return removeCgroup(dir) }))
	}
	return err
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
