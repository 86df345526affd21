package niclend_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "CGO_ENABLED=0"), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestCoreModuleKeepsAnEmbeddersKubernetes(t *testing.T) {
	const kubernetes, pinned = "k8s.io/apimachinery", "v0.34.1"
	core, embedder := t.TempDir(), t.TempDir()
	run(t, ".", "make", "core-module", "DEST="+core)
	write(t, embedder+"/driver.go", `package driver

import (
	_ "github.com/niclend/niclend/ipstate"
	_ "github.com/niclend/niclend/lendtest"
	_ "github.com/niclend/niclend/netnsmove"
	_ "github.com/niclend/niclend/nic"
	_ "k8s.io/apimachinery/pkg/types"
)
`)
	versionWith := func(niclend string) string {
		write(t, embedder+"/go.mod", "module example.com/driver\n\nrequire "+kubernetes+" "+pinned+"\n")
		run(t, embedder, "go", "mod", "edit", "-replace", strings.TrimSuffix(module, "/")+"="+niclend)
		run(t, embedder, "go", "mod", "tidy")
		return run(t, embedder, "go", "list", "-m", "-f", "{{.Version}}", kubernetes)
	}
	if got := versionWith(run(t, ".", "pwd")); got == pinned {
		t.Errorf("the whole module leaves %s alone too, so this test shows nothing", got)
	}
	if got := versionWith(core); got != pinned {
		t.Errorf("the core has raised %s to %s", kubernetes, got)
	}
	run(t, embedder, "go", "mod", "vendor")
	run(t, embedder, "go", "build", "-mod=vendor", "./...")
	if exec.Command("make", "core-module", "DEST="+core).Run() == nil {
		t.Error("a directory that is not empty was written to")
	}
}
