package namespace_test

import (
	"os"
	"sync"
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

func TestSearch(t *testing.T) {
	ns := netlab.NewNS(t)
	holder, id := open(t, ns.Path)
	if namespace.OpenAs(ns.Path, namespace.ID{Inode: id.Inode, Cookie: id.Cookie + 1}) != nil {
		t.Error("a reused inode number passed for the namespace")
	}
	if err := ns.Delete(); err != nil {
		t.Fatal(err)
	}
	found := namespace.Search(id)
	if found == nil || !found.Is(holder) {
		t.Fatal("not found through a descriptor")
	}
	found.Close()
	holder.Close()
	if namespace.Search(id) != nil {
		t.Error("found a dead namespace")
	}
}
