package namespace_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/namespace"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

func TestMain(m *testing.M) { netlab.Main(m) }

func open(t *testing.T, path string) (*namespace.Handle, namespace.ID) {
	t.Helper()
	h, err := namespace.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	id, err := h.ID()
	if err != nil {
		t.Fatal(err)
	}
	return h, id
}

func TestDoSparesTheMainThread(t *testing.T) {
	h, _ := open(t, netlab.NewNS(t).Path)
	defer h.Close()
	want, _ := os.Stat(h.Path())
	netlab.CheckLeaks(t)
	var wg sync.WaitGroup
	for range 200 {
		wg.Go(func() {
			err := h.Do(func() error {
				got, err := os.Stat("/proc/thread-self/ns/net")
				if !os.SameFile(got, want) || unix.Gettid() == unix.Getpid() {
					t.Error("not in the namespace, or on the main thread")
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestReopen(t *testing.T) {
	ns := netlab.NewNS(t)
	holder, id := open(t, ns.Path)
	expect := func(what, path string, id namespace.ID, want error) {
		t.Helper()
		found, err := namespace.Reopen(path, id)
		if !errors.Is(err, want) || errors.Is(err, namespace.ErrGone) != errors.Is(want, namespace.ErrGone) {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
		if err == nil {
			found.Close()
		}
	}
	expect("alive", ns.Path, id, nil)
	expect("any namespace", ns.Path, namespace.ID{}, nil)
	expect("a reused inode number", ns.Path, namespace.ID{Inode: id.Inode, Cookie: id.Cookie + 1}, namespace.ErrGone)

	const endedProcess = "/proc/99999999/ns/net"
	restore := netlab.LeaveDescriptors(t, 0)
	expect("alive, with no descriptor to tell", ns.Path, id, unix.EMFILE)
	expect("held by others, with no descriptor to tell", endedProcess, id, unix.EMFILE)
	restore()

	if err := ns.Delete(); err != nil {
		t.Fatal(err)
	}
	expect("its mount is gone", ns.Path, id, namespace.ErrGone)
	expect("its process has ended, but a descriptor holds it", endedProcess, id, nil)
	holder.Close()
	expect("nothing holds it", endedProcess, id, namespace.ErrGone)
}

// A thread is often in the namespace when its link is read, and out when that is opened.
func TestSearchWhileThreadsComeAndGo(t *testing.T) {
	h, err := namespace.New()
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	id, err := h.ID()
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var visitor sync.WaitGroup
	defer visitor.Wait()
	defer stop()
	visitor.Go(func() {
		for ctx.Err() == nil {
			_, _ = h.ID()
		}
	})
	for range 1000 {
		found, err := namespace.Search(id)
		if err != nil {
			t.Fatal(err)
		}
		found.Close()
	}
}

func TestReopenThroughALinkIntoProc(t *testing.T) {
	pod := netlab.NewNS(t)
	h, id := open(t, pod.Path)
	other, _ := open(t, netlab.NewNS(t).Path)
	defer other.Close()
	// The link's target has been reused.
	path := filepath.Join(t.TempDir(), "pod")
	if err := errors.Join(os.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), other.Fd()), path), pod.Delete()); err != nil {
		t.Fatal(err)
	}
	if found, err := namespace.Reopen(path, id); err != nil {
		t.Errorf("while a descriptor holds it: %v", err)
	} else {
		found.Close()
	}
	h.Close()
	if _, err := namespace.Reopen(path, id); !errors.Is(err, namespace.ErrGone) {
		t.Errorf("afterwards: %v", err)
	}
}

// On OpenShift, the runtime mounts a pod's namespace where the host sees only the mount point.
func TestReopenInTheRuntimesMountNamespace(t *testing.T) {
	pod, path := netlab.NewNS(t), filepath.Join(t.TempDir(), "pod")
	_, id := open(t, pod.Path)
	runtime := exec.Command("sh", "-ec", `: >"$1"; mount --bind "$0" "$1"; echo; read -r _`, pod.Path, path)
	runtime.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	in, _ := runtime.StdinPipe()
	out, _ := runtime.StdoutPipe()
	if err := runtime.Start(); err != nil {
		t.Fatal(err)
	}
	stop := sync.OnceFunc(func() { in.Close(); _ = runtime.Wait() })
	defer stop()
	if _, err := out.Read([]byte{0}); err != nil {
		t.Fatal(err)
	}
	h, err := namespace.Reopen(path, id)
	if err != nil {
		t.Fatalf("while the runtime has it mounted: %v", err)
	}
	h.Close()
	stop()
	if _, err := namespace.Reopen(path, id); !errors.Is(err, namespace.ErrGone) {
		t.Errorf("after that: %v", err)
	}
}
