package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeProgram writes an ELF file with one segment and no code.
func fakeProgram(t *testing.T, name string, machine elf.Machine, segment elf.ProgType) string {
	header := elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(machine), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	var data bytes.Buffer
	must(t, binary.Write(&data, binary.LittleEndian, header))
	must(t, binary.Write(&data, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, data.Bytes(), 0o600))
	return path
}

func unpack(t *testing.T, archive []byte) map[string]file {
	files := map[string]file{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		data, err := io.ReadAll(r)
		must(t, err)
		files[header.Name] = file{header.Name, header.Mode, data}
	}
}

// The cluster tests import an image and run it.
func TestImage(t *testing.T) {
	containerfile, err := os.ReadFile("../Containerfile")
	must(t, err)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		a, b := fakeProgram(t, "a", machine, elf.PT_LOAD), fakeProgram(t, "b", machine, elf.PT_LOAD)
		archive, err := image("registry.example:5000/net/niclend:v1.2", []string{a, b})
		must(t, err)
		if again, err := image("registry.example:5000/net/niclend:v1.2", []string{b, a}); err != nil || !bytes.Equal(archive, again) {
			t.Errorf("a second archive differs (%v)", err)
		}
		files := unpack(t, archive)
		var m []manifest
		var c config
		must(t, json.Unmarshal(files["manifest.json"].data, &m))
		must(t, json.Unmarshal(files[m[0].Config].data, &c))
		layer := files[m[0].Layers[0]].data
		if c.Architecture != arch || c.RootFS.DiffIDs[0] != fmt.Sprintf("sha256:%x", sha256.Sum256(layer)) {
			t.Errorf("the config for %s is %+v", arch, c)
		}
		if root := unpack(t, layer); len(root) != 3 || root["bin/b"].mode != 0o755 || len(root["bin/a"].data) == 0 {
			t.Errorf("the layer has %v", root)
		}
		settings := fmt.Sprintf("ENV %s\nCMD [\"%s\"]\n", strings.Join(c.Config.Env, " "), strings.Join(c.Config.Cmd, `", "`))
		if !strings.HasSuffix(string(containerfile), settings) {
			t.Errorf("the Containerfile should end with\n%s", settings)
		}
	}

	mains, err := os.ReadDir("../../cmd")
	must(t, err)
	copied := "COPY"
	for _, dir := range mains {
		copied += " " + dir.Name()
	}
	if !strings.Contains(string(containerfile), copied+" /bin/\n") {
		t.Errorf("the Containerfile should have %s /bin/", copied)
	}
}

func TestRefusals(t *testing.T) {
	good := fakeProgram(t, "good", elf.EM_X86_64, elf.PT_LOAD)
	for _, c := range []struct {
		name     string
		programs []string
		want     string
	}{
		{"niclend", []string{good}, `-name "niclend"`},
		{"Niclend:1", []string{good}, "lower case"},
		{"niclend:v1+dirty", []string{good}, "v1+dirty"},
		{"niclend:1", nil, "no programs"},
		{"niclend:1", []string{"main.go"}, "main.go: not a Linux program"},
		{"niclend:1", []string{fakeProgram(t, "cgo", elf.EM_X86_64, elf.PT_INTERP)}, "CGO_ENABLED=0"},
		{"niclend:1", []string{good, fakeProgram(t, "arm", elf.EM_AARCH64, elf.PT_LOAD)}, "is for arm64, and others for amd64"},
		{"niclend:1", []string{fakeProgram(t, "other", elf.EM_S390, elf.PT_LOAD)}, "EM_S390"},
	} {
		if _, err := image(c.name, c.programs); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}
