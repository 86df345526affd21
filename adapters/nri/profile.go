package nri

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/niclend/niclend/adapters/nri/internal/firewall"
	"github.com/niclend/niclend/adapters/nri/v1alpha1"
	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/netnsmove"
)

// profile is one version of a PodNetworkProfile, checked once and never changed.
type profile struct {
	metav1.ObjectMeta // for the cache: name, namespace and resource version

	spec     string // as JSON with sorted keys, so that it can be compared
	selector labels.Selector
	routing  netnsmove.Routing
	firewall *firewall.Part
	mesh     bool
	// err says why the profile cannot be used. Only its selector counts then.
	err error
}

// emptySpec asks for nothing.
const emptySpec = "{}"

// fromObject goes through the unstructured form because a typed client would
// fail a whole list on one bad item, and drop fields from a newer schema.
func fromObject(object *unstructured.Unstructured) *profile {
	spec, err := json.Marshal(object.Object["spec"])
	p := parseProfile(object.GetName(), string(spec))
	p.err = errors.Join(err, p.err)
	p.Namespace, p.ResourceVersion = object.GetNamespace(), object.GetResourceVersion()
	return p
}

func parseProfile(name, text string) *profile {
	p := &profile{ObjectMeta: metav1.ObjectMeta{Name: name}, spec: text}
	if p.selector, p.err = parseSelector(text); p.err != nil {
		// It may have been meant for any pod, so none starts without it.
		p.selector = labels.Everything()
		return p
	}
	var spec v1alpha1.PodNetworkProfileSpec
	if p.err = jsonconf.Strict([]byte(text), &spec); p.err != nil {
		return p
	}
	p.routing = netnsmove.Routing{Routes: spec.Routes, Rules: spec.Rules}
	p.mesh = spec.Mesh != nil
	p.firewall, p.err = firewall.Parse(spec.Policy, spec.Mesh)
	p.err = errors.Join(p.routing.Validate(), p.err)
	return p
}

// parseSelector reads the selector alone, so that a fault elsewhere in a profile
// affects only the pods that it selects.
func parseSelector(text string) (labels.Selector, error) {
	var spec struct {
		PodSelector *metav1.LabelSelector `json:"podSelector"`
	}
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, err
	}
	selector, err := metav1.LabelSelectorAsSelector(spec.PodSelector)
	if err != nil {
		return nil, fmt.Errorf("podSelector: %w", err)
	}
	return selector, nil
}

// selects reports whether the selector matches a pod. The profile may be nil.
func (p *profile) selects(pod identity) bool {
	return p != nil && p.selector.Matches(labels.Set(pod.Labels))
}

func (p *profile) routes() bool { return len(p.routing.Routes)+len(p.routing.Rules) > 0 }

// without returns a valid profile less some fields of its spec.
func (p *profile) without(names ...string) *profile {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(p.spec), &fields) // it has been parsed before
	for _, name := range names {
		delete(fields, name)
	}
	spec, _ := json.Marshal(fields)
	return parseProfile(p.Name, string(spec))
}

// profileError names the profile and keeps to one line, as events do.
type profileError struct {
	name string
	err  error
}

func (e *profileError) Error() string {
	return fmt.Sprintf("PodNetworkProfile %q: %s", e.name, strings.ReplaceAll(e.err.Error(), "\n", "; "))
}

func (e *profileError) Unwrap() error { return e.err }

// identity is what decides a pod's profiles.
type identity struct {
	Labels map[string]string `json:"labels,omitempty"`
	Named  []string          `json:"named,omitempty"`
}

func newIdentity(labels, annotations map[string]string) identity {
	named := strings.Fields(strings.ReplaceAll(annotations[v1alpha1.ProfilesAnnotation], ",", " "))
	slices.Sort(named)
	return identity{Labels: labels, Named: slices.Compact(named)}
}

func (id identity) check() error {
	if len(id.Named) > mostNamed {
		return fmt.Errorf("annotation %s names %d profiles, and the limit is %d", v1alpha1.ProfilesAnnotation, len(id.Named), mostNamed)
	}
	return nil
}
