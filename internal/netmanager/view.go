package netmanager

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Blindness says why finding no manager might prove nothing, or returns nil. A
// container sees the node's managers only if it shares the node's processes.
func (n Node) Blindness() error {
	if n.root == "" {
		return errors.New("this process is not in the network namespace of process 1")
	}
	for _, dir := range []string{"/run/NetworkManager/devices", "/run/systemd/netif/links"} {
		if _, err := os.Stat(filepath.Join(n.root, dir)); err == nil {
			return nil
		}
	}
	if _, err := os.Stat(initRoot + "/run"); err != nil {
		return fmt.Errorf("the node's files are out of reach: %w", err)
	}
	comm, err := os.ReadFile("/proc/1/comm")
	if err != nil {
		return err
	}
	const firstPIDNamespace = 0xEFFFFFFC // PROC_PID_INIT_INO
	var st unix.Stat_t
	isFirst := unix.Stat("/proc/self/ns/pid", &st) == nil && st.Ino == firstPIDNamespace
	// A node can itself be a container, as in kind. A pod that shares its processes is in another root.
	name := strings.TrimSpace(string(comm))
	if isFirst || slices.Contains([]string{"systemd", "init"}, name) || name != "pause" && !sameFile("/", initRoot) {
		return nil
	}
	return fmt.Errorf("process 1 is %q, so this is a container with processes of its own", name)
}
