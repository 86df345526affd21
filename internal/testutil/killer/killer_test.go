package killer_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/killer"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

const roleEnv = "KILLER_TEST_ROLE"

func TestMain(m *testing.M) {
	role := os.Getenv(roleEnv)
	if role == "" {
		netlab.Main(m)
	}
	if err := victim(role); err != nil {
		fmt.Fprint(os.Stderr, err)
		unix.Exit(3)
	}
	unix.Exit(0) // os.Exit would write coverage data, in calls that count.
}

func victim(role string) error {
	switch role {
	case "files": // Makes a, b from a child, and c.
		child := exec.Command(os.Args[0], os.Args[1:]...)
		child.Env = append(os.Environ(), roleEnv+"=child")
		return errors.Join(os.Mkdir(os.Args[1]+"/a", 0o700), child.Run(), os.Mkdir(os.Args[1]+"/c", 0o700))
	case "child":
		return os.Mkdir(os.Args[1]+"/b", 0o700)
	case "netlink":
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetMTU(lo, 2001), netlink.LinkSetMTU(lo, 2002))
	case "hang":
		time.Sleep(time.Hour)
	}
	_, _ = io.Copy(os.Stdout, os.Stdin)
	return errors.New("failed")
}

func command(role string, args ...string) killer.Command {
	return killer.Command{Path: "/proc/self/exe", Args: args, Env: append(os.Environ(), roleEnv+"="+role)}
}

func run(t *testing.T, cmd killer.Command, kill func(killer.Call) bool) killer.Result {
	t.Helper()
	result, err := killer.Run(cmd, kill)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestKillsBeforeEachStepAndFollowsChildren(t *testing.T) {
	steps := []string{"a", "b", "c"}
	for done := range len(steps) + 1 {
		t.Run(fmt.Sprint(done), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			result := run(t, command("files", dir), killer.Nth(done+1, func(c killer.Call) bool { return filepath.Dir(c.Path) == dir }))
			made, _ := filepath.Glob(dir + "/*")
			if len(made) != done || result.Killed != (done < len(steps)) {
				t.Fatalf("made %v: %+v", made, result)
			}
			if result.Killed && (result.Call.String() != "mkdirat "+dir+"/"+steps[done] || result.ExitCode != -1) {
				t.Errorf("got %+v", result)
			}
		})
	}
}

func TestChoosesNetlinkRequests(t *testing.T) {
	for _, c := range []struct {
		name   string
		kill   func(killer.Call) bool
		before []uint16
		mtu    int
	}{
		{"any", killer.Nth(1, killer.Sends(unix.NETLINK_ROUTE)), []uint16{unix.RTM_GETLINK}, 65536},
		{"first change", killer.Nth(1, killer.NetlinkChanges), []uint16{unix.RTM_SETLINK}, 65536},
		{"by type", killer.Nth(2, killer.Sends(unix.NETLINK_ROUTE, unix.RTM_SETLINK)), []uint16{unix.RTM_SETLINK}, 2001},
		{"past the end", killer.Nth(3, killer.NetlinkChanges), nil, 2002},
		{"other protocol", killer.Sends(unix.NETLINK_GENERIC), nil, 2002},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ns, cmd := netlab.NewNS(t), command("netlink")
			cmd.NetNS = ns.Path
			result := run(t, cmd, c.kill)
			if mtu := ns.Link(t, "lo").MTU; mtu != c.mtu || !slices.Equal(result.Call.Types, c.before) {
				t.Errorf("MTU %d: %+v", mtu, result)
			}
		})
	}
}

func TestReportsAFinishedRun(t *testing.T) {
	netlab.CheckLeaks(t)
	cmd := command("echo")
	cmd.Stdin = "input"
	if got := run(t, cmd, killer.NetlinkChanges); got.Killed || got.ExitCode != 3 || got.Stdout != "input" || got.Stderr != "failed" {
		t.Errorf("got %+v", got)
	}
}

func TestTimeout(t *testing.T) {
	cmd := command("hang")
	cmd.Timeout = 100 * time.Millisecond
	if result, err := killer.Run(cmd, killer.NetlinkChanges); result.Killed || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestLeavesOtherChildrenAlone(t *testing.T) {
	runtime.LockOSThread() // so that the tracing thread is this child's parent
	defer runtime.UnlockOSThread()
	other := exec.Command("/proc/self/exe", t.TempDir())
	other.Env = command("child").Env
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	run(t, command("echo"), killer.NetlinkChanges)
	if err := other.Wait(); err != nil {
		t.Error(err)
	}
}
