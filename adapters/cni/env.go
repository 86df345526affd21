package cni

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/netnsmove"
)

const (
	envCommand     = "CNI_COMMAND"
	envContainerID = "CNI_CONTAINERID"
	envNetns       = "CNI_NETNS"
	envIfName      = "CNI_IFNAME"
	envArgs        = "CNI_ARGS"
	envPath        = "CNI_PATH"
)

// environ is an environment as KEY=VALUE.
type environ []string

// get returns a variable's last value, the one that a child process would see.
func (e environ) get(key string) string {
	for _, entry := range slices.Backward(e) {
		if k, value, _ := strings.Cut(entry, "="); k == key {
			return value
		}
	}
	return ""
}

// arg returns a key's first value in CNI_ARGS. Keys repeat under Multus, which
// puts the runtime's before any that come from the pod.
func (e environ) arg(key string) string {
	for pair := range strings.SplitSeq(e.get(envArgs), ";") {
		if k, value, _ := strings.Cut(pair, "="); strings.TrimSpace(k) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// inKubernetes reports whether the container is a pod. A pod's author can add
// to CNI_ARGS, but cannot take the runtime's keys away.
func (e environ) inKubernetes() bool { return strings.Contains(e.get(envArgs), "K8S_POD_") }

// hasRDMACNI reports whether rdma-cni is installed, which fails unless it finds the RDMA
// device on the host. A plugin cannot see what is chained after it.
func (e environ) hasRDMACNI() bool {
	return slices.ContainsFunc(filepath.SplitList(e.get(envPath)), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "rdma"))
		return err == nil
	})
}

func (e environ) validate(needs []string) error {
	missing := slices.DeleteFunc(slices.Clone(needs), func(key string) bool { return e.get(key) != "" })
	if len(missing) > 0 {
		return failf(types.ErrInvalidEnvironmentVariables, "missing environment variables: %s", strings.Join(missing, ", "))
	}
	if id := e.get(envContainerID); slices.Contains(needs, envContainerID) && !ipam.IsIdentifier(id) {
		return failf(types.ErrInvalidEnvironmentVariables, "%s %.80q: %s", envContainerID, id, ipam.IdentifierSyntax)
	}
	return nil
}

// checkTarget refuses an interface name that cannot exist, and a path that is no
// network namespace or is the host's.
func (e environ) checkTarget(lender *netnsmove.Lender) error {
	pod, err := lender.OpenSandbox(e.get(envNetns))
	if err != nil {
		return failf(types.ErrInvalidNetNS, "%s: %w", envNetns, err)
	}
	pod.Close()
	if name := e.get(envIfName); !isLinkName(name) {
		return failf(types.ErrInvalidEnvironmentVariables, "%s %.80q: want at most 15 bytes, without /, :, %% or space", envIfName, name)
	}
	return nil
}

func (e environ) owner() netnsmove.Owner { return ownerOf(e.get(envContainerID), e.get(envIfName)) }

// ownerOf names an attachment. An interface name may hold bytes that an owner
// may not; they are escaped with a colon, which no interface name holds.
func ownerOf(containerID, ifName string) netnsmove.Owner {
	var slot strings.Builder
	for _, b := range []byte(ifName[:min(len(ifName), unix.IFNAMSIZ)]) {
		if isAlphanumeric(b) || strings.IndexByte("._-@+", b) >= 0 {
			slot.WriteByte(b)
		} else {
			fmt.Fprintf(&slot, ":%02x", b)
		}
	}
	return netnsmove.Owner{ID: containerID, Slot: slot.String()}
}

func isAlphanumeric(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
}

// isLinkName reports whether the kernel would give a link exactly this name.
func isLinkName(s string) bool {
	return s != "" && len(s) < unix.IFNAMSIZ && s != "." && s != ".." &&
		!strings.ContainsAny(s, "/:%") && !strings.ContainsFunc(s, unicode.IsSpace)
}
