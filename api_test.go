package niclend_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var extend = flag.Bool("extend-api", false, "add new declarations to the baseline")

const baseline = "testdata/api.txt"

// TestAPI holds the exported API to a baseline of one fact a line, so that a line
// can only go missing through an incompatible change. It is text, where apidiff's
// is a compiler's export data, so that it can be reviewed and covers JSON names.
func TestAPI(t *testing.T) {
	text, err := os.ReadFile(baseline)
	if err != nil {
		t.Fatal(err)
	}
	promised, present := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), exportedAPI(t)
	for _, line := range promised {
		if !slices.Contains(present, line) {
			t.Errorf("incompatible change: %s", line)
		}
	}
	if *extend && !t.Failed() {
		if err := os.WriteFile(baseline, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range present {
		if !slices.Contains(promised, line) {
			t.Errorf("new; promise it with `go test . -run API -extend-api`: %s", line)
		}
	}
}

func exportedAPI(t *testing.T) (lines []string) {
	cmd := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	var public []string
	for line := range strings.Lines(string(out)) {
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		exports[f[0]] = f[2]
		if strings.HasPrefix(f[0], module) && f[1] != "main" && !strings.Contains(f[0], "/internal/") && f[2] != "" {
			public = append(public, f[0])
		}
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		pkg, err := imports.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if !token.IsExported(name) {
				continue
			}
			for _, fact := range facts(pkg.Scope().Lookup(name)) {
				if strings.Contains(fact, "internal/") {
					t.Errorf("%s exposes an internal type: %s", path, fact)
				}
				lines = append(lines, strings.TrimPrefix(path, module)+": "+fact)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func facts(obj types.Object) (lines []string) {
	text := func(t types.Type) string {
		if sig, ok := t.(*types.Signature); ok { // parameter names are no part of the promise
			t = types.NewSignatureType(nil, nil, nil, unnamed(sig.Params()), unnamed(sig.Results()), sig.Variadic())
		}
		return strings.ReplaceAll(types.TypeString(t, types.RelativeTo(obj.Pkg())), module, "")
	}
	add := func(format string, args ...any) { lines = append(lines, obj.Name()+fmt.Sprintf(format, args...)) }
	switch obj := obj.(type) {
	case *types.Const:
		add(" %s = %s", text(obj.Type()), obj.Val().ExactString())
	case *types.TypeName:
		if s, ok := obj.Type().Underlying().(*types.Struct); ok {
			add(" struct")
			for i := range s.NumFields() {
				if f := s.Field(i); f.Exported() {
					add("%s", strings.TrimSpace(fmt.Sprintf(".%s %s %s", f.Name(), text(f.Type()), s.Tag(i))))
				}
			}
		} else {
			add(" type %s", text(obj.Type().Underlying()))
		}
		if types.Comparable(obj.Type()) {
			add(" comparable")
		}
		byValue := types.NewMethodSet(obj.Type())
		for m := range types.NewMethodSet(types.NewPointer(obj.Type())).Methods() {
			if name := m.Obj().Name(); token.IsExported(name) && m.Obj().Pkg() == obj.Pkg() {
				add(".%s %s%s", name, text(m.Type()), map[bool]string{true: " on pointer"}[byValue.Lookup(nil, name) == nil])
			}
		}
	default:
		add(" %s", text(obj.Type()))
	}
	return lines
}

func unnamed(list *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range list.Variables() {
		vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(vars...)
}
