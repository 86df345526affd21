package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/niclend/niclend/adapters/internal/cli"
	"github.com/niclend/niclend/internal/statedir"
	"github.com/niclend/niclend/internal/testutil/netlab"
)

// pluginDir is a directory of CNI plugins, with a stand-in for upstream's host-device.
type pluginDir struct {
	*node
	dir, program, newer string
}

const oldPlugin = "#!/bin/sh\n"

func newPluginDir(t *testing.T) *pluginDir {
	d := &pluginDir{node: newNode(t), dir: t.TempDir(), program: netlab.Build(t, "github.com/niclend/niclend/adapters/cmd/niclend-cni")}
	write(t, d.dir+"/host-device", oldPlugin)
	data, err := os.ReadFile(d.program)
	if err != nil {
		t.Fatal(err)
	}
	d.newer = write(t, t.TempDir()+"/newer", string(data)+"newer")
	return d
}

func (d *pluginDir) install(from, flags string, status int, patterns ...string) {
	d.t.Helper()
	d.run(fmt.Sprintf("install-cni --cni-bin-dir %s --from %s %s", d.dir, from, flags), status, patterns...)
}

// expect compares the directory with names and their content: "ours", "newer" or the text.
func (d *pluginDir) expect(want map[string]string) {
	d.t.Helper()
	got := map[string]string{}
	entries, _ := os.ReadDir(d.dir)
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(d.dir, entry.Name()))
		switch text := string(data); {
		case strings.HasSuffix(text, "newer"):
			got[entry.Name()] = "newer"
		case strings.HasPrefix(text, "\x7fELF"):
			got[entry.Name()] = "ours"
		default:
			got[entry.Name()] = text
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		d.t.Errorf("the plugins' directory (-want +got):\n%s", diff)
	}
}

func TestInstallCNI(t *testing.T) {
	d := newPluginDir(t)
	d.install(d.program, "--drop-in ../bridge", 2, `--drop-in "../bridge": want`)
	d.install(d.dir+"/host-device", "", 2, "is not niclend-cni")
	d.expect(map[string]string{"host-device": oldPlugin})

	write(t, d.dir+"/.niclend-staged", "left by a crash")
	d.install(d.program, "", 0, "niclend-cni +installed")
	d.expect(map[string]string{"host-device": oldPlugin, "niclend-cni": "ours"})

	// As after a crash between keeping the old plugin and replacing it.
	if err := os.Link(d.dir+"/host-device", d.dir+"/host-device.before-niclend"); err != nil {
		t.Fatal(err)
	}
	d.install(d.program, "--drop-in host-device,amd-host-device", 0, "niclend-cni +up to date")
	d.expect(map[string]string{"host-device": "ours", "amd-host-device": "ours", "niclend-cni": "ours", "host-device.before-niclend": oldPlugin})
	d.install(d.newer, "", 0, "/host-device +upgraded")
	d.expect(map[string]string{"host-device": "newer", "amd-host-device": "newer", "niclend-cni": "newer", "host-device.before-niclend": oldPlugin})

	plugin := func(command string) {
		t.Helper()
		cmd := netlab.At(t, d.Host.Path).Command(d.dir + "/host-device")
		cmd.Env = []string{"CNI_COMMAND=" + command, "CNI_CONTAINERID=pod", "CNI_IFNAME=net1", "CNI_PATH=" + d.dir, "CNI_NETNS=" + d.pod.Path}
		cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion":"1.0.0","name":"n","type":"host-device","device":"nic0","niclend":{"stateDir":%q,"sysfs":%q}}`, d.stateDir, d.sysfs))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	plugin("ADD")
	d.run("uninstall-cni --cni-bin-dir "+d.dir, 4, "has lent nic0")
	plugin("DEL")

	write(t, d.dir+"/amd-host-device", "another installer's")
	d.run("uninstall-cni --cni-bin-dir "+d.dir, 0, "/host-device +put back", "niclend-cni +removed")
	d.expect(map[string]string{"host-device": oldPlugin, "amd-host-device": "another installer's"})
	d.run("uninstall-cni --cni-bin-dir "+d.dir, 0, "is not in")
}

func TestInstallCNIWhileItIsCalled(t *testing.T) {
	d := newPluginDir(t)
	d.install(d.program, "", 0)
	done := make(chan error)
	for _, from := range []string{d.program, d.newer} {
		go func() {
			var errs []error
			for range 10 {
				if out, err := d.command("install-cni --cni-bin-dir " + d.dir + " --from " + from).CombinedOutput(); err != nil {
					errs = append(errs, fmt.Errorf("%w: %s", err, out))
				}
			}
			done <- errors.Join(errs...)
		}()
	}
	for running := 2; running > 0; {
		call := exec.Command(d.dir + "/niclend-cni")
		call.Env, call.Stdin = []string{"CNI_COMMAND=VERSION"}, strings.NewReader(`{"cniVersion":"1.0.0"}`)
		if out, err := call.CombinedOutput(); err != nil || !strings.Contains(string(out), "supportedVersions") {
			t.Errorf("a call during an upgrade: %v: %s", err, out)
		}
		select {
		case err := <-done:
			if running--; err != nil {
				t.Error(err)
			}
		default:
		}
	}
}

func TestStuckInstallerIsNamed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	release, err := statedir.DirLock(dir).Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	var out strings.Builder
	status := cli.Main(ctx, []string{"uninstall-cni", "--cni-bin-dir", dir, "--state-dir", t.TempDir()}, nil, &out, &out)
	if status != 1 || !strings.Contains(out.String(), fmt.Sprint("process ", os.Getpid())) {
		t.Errorf("status %d: %s", status, &out)
	}
}

func TestDoctorSeesAnOverwrittenDropIn(t *testing.T) {
	t.Parallel()
	d := newPluginDir(t)
	doctor := "doctor --cni-bin-dir " + d.dir
	d.install(d.program, "", 0)
	d.run(doctor, 0, `^ok +CNI plugin`) // host-device was never replaced
	d.install(d.program, "--drop-in host-device", 0)
	write(t, d.dir+"/host-device", oldPlugin)
	d.run(doctor, 0, `^warning +CNI plugin .*/host-device is not niclend.*overwritten`)
}
