package kube_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/niclend/niclend/adapters/internal/kube"
)

func TestConfig(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	config, err := kube.Config(write("good", `
current-context: a
contexts: [{name: a, context: {cluster: a}}]
clusters: [{name: a, cluster: {server: "https://192.0.2.1:6443"}}]`), "agent")
	if err != nil || config.Host != "https://192.0.2.1:6443" || config.UserAgent != "agent" {
		t.Errorf("got %v, %v", config, err)
	}
	for _, path := range []string{"", dir + "/absent", write("empty", ""), write("broken", "{")} {
		if _, err := kube.Config(path, "agent"); err == nil || !strings.Contains(err.Error(), strings.TrimSpace("kubeconfig "+path)) {
			t.Errorf("%q: got %v, want an error that names it", path, err)
		}
	}
}

func TestNodeName(t *testing.T) {
	t.Setenv("NODE_NAME", "From-Env\n")
	for given, want := range map[string]string{"": "from-env", "GPU-7.example.com": "gpu-7.example.com"} {
		if got, err := kube.NodeName(given); got != want || err != nil {
			t.Errorf("%q: got %q, %v, want %q", given, got, err, want)
		}
	}
	if _, err := kube.NodeName("$(NODE_NAME)"); err == nil {
		t.Error("an unexpanded variable passed for a name")
	}
}
