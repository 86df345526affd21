// Package cnicall runs a CNI plugin's binary in a test's host namespace, as a runtime would.
package cnicall

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// Object is a JSON object.
type Object = map[string]any

// Attachment is one network of one container. Its methods do not change it.
type Attachment struct {
	Host   *netlab.NS
	Binary string
	Config Object
	// These become the CNI_ variables.
	ContainerID, Netns, IfName, Args, Path string
}

// With merges a JSON object into the configuration. A null removes a key.
func (a Attachment) With(patch string) Attachment {
	var object Object
	if err := json.Unmarshal([]byte(patch), &object); err != nil {
		panic("cnicall: " + patch + ": " + err.Error())
	}
	a.Config = merge(a.Config, object)
	return a
}

func merge(base, patch Object) Object {
	merged := Object{}
	maps.Copy(merged, base)
	for key, value := range patch {
		old, _ := merged[key].(Object)
		if inner, ok := value.(Object); ok {
			merged[key] = merge(old, inner)
		} else if merged[key] = value; value == nil {
			delete(merged, key)
		}
	}
	return merged
}

// After sets prevResult.
func (a Attachment) After(result *types100.Result) Attachment {
	a.Config = merge(a.Config, Object{"prevResult": result})
	return a
}

// Env returns the environment of a call.
func (a Attachment) Env(verb string) []string {
	return []string{
		"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + a.ContainerID, "CNI_NETNS=" + a.Netns,
		"CNI_IFNAME=" + a.IfName, "CNI_ARGS=" + a.Args, "CNI_PATH=" + a.Path,
	}
}

// Stdin returns the configuration as JSON.
func (a Attachment) Stdin() string {
	data, _ := json.Marshal(a.Config)
	return string(data)
}

// Send makes a call with the given input. It returns the output and, if the
// plugin failed, its error object.
func (a Attachment) Send(verb, stdin string) ([]byte, *types.Error) {
	cmd := a.Host.Command(a.Binary)
	var stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stderr = a.Env(verb), strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err == nil {
		return out, nil
	}
	var failure types.Error
	if json.Unmarshal(out, &failure) != nil {
		failure.Msg = "no error object: " + err.Error() + ": " + string(out) + stderr.String()
	}
	return out, &failure
}

// Must makes a call that has to succeed. The result is empty but for ADD.
func (a Attachment) Must(t testing.TB, verb string) *types100.Result {
	t.Helper()
	out, failure := a.Send(verb, a.Stdin())
	if failure != nil {
		t.Fatalf("%s: code %d: %v", verb, failure.Code, failure)
	}
	result := &types100.Result{}
	if verb != "ADD" && len(out) > 0 {
		t.Fatalf("%s printed %s", verb, out)
	} else if err := json.Unmarshal(out, result); verb == "ADD" && err != nil {
		t.Fatalf("ADD printed %q: %v", out, err)
	}
	return result
}

// Fails makes a call that has to fail with the code, and with all the words in its message.
func (a Attachment) Fails(t testing.TB, verb string, code uint, words ...string) {
	t.Helper()
	out, failure := a.Send(verb, a.Stdin())
	if failure == nil {
		t.Fatalf("%s succeeded: %s", verb, out)
	}
	Expect(t, failure, code, words...)
}

// Expect checks an error object's code and words.
func Expect(t testing.TB, failure *types.Error, code uint, words ...string) {
	t.Helper()
	if failure == nil {
		t.Error("the call succeeded")
		return
	}
	if failure.Code != code {
		t.Errorf("code %d, want %d: %v", failure.Code, code, failure)
	}
	for _, word := range words {
		if !strings.Contains(failure.Error(), word) {
			t.Errorf("the message lacks %q: %v", word, failure)
		}
	}
}

// IPs lists a result's addresses as "ADDRESS" or "ADDRESS via GATEWAY", with commas between.
func IPs(r *types100.Result) string {
	var ips []string
	for _, ip := range r.IPs {
		text := ip.Address.String()
		if ip.Gateway != nil {
			text += " via " + ip.Gateway.String()
		}
		ips = append(ips, text)
	}
	return strings.Join(ips, ", ")
}
