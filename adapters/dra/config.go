package dra

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/netnsmove"
)

const configKind, configVersion = "NICConfig", "v1alpha1"

// parameters is the opaque config of a class or a claim.
type parameters struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	netnsmove.Config
}

// configFor returns the config of one request. Each top-level field comes from
// the last entry that has it, and a claim's entries follow its classes'.
func configFor(driver, request string, entries []resourceapi.DeviceAllocationConfiguration) (netnsmove.Config, error) {
	var config netnsmove.Config
	for _, fromClass := range []bool{true, false} {
		for _, entry := range entries {
			if entry.Opaque == nil || entry.Opaque.Driver != driver || fromClass != (entry.Source == resourceapi.AllocationConfigSourceClass) {
				continue
			}
			if len(entry.Requests) > 0 && !slices.Contains(entry.Requests, request) &&
				!slices.Contains(entry.Requests, resourceclaim.BaseRequestRef(request)) {
				continue
			}
			if err := overlay(&config, driver, entry.Opaque.Parameters.Raw, fromClass); err != nil {
				if fromClass {
					return netnsmove.Config{}, fmt.Errorf("the device class's config: %w", err)
				}
				return netnsmove.Config{}, fmt.Errorf("the claim's config: %w", err)
			}
		}
	}
	// Fields depend on each other, so only the whole can be judged.
	if err := config.Validate(); err != nil {
		return netnsmove.Config{}, fmt.Errorf("config: %w", err)
	}
	return config, nil
}

// overlay replaces the fields of config that data names, also with empty values.
func overlay(config *netnsmove.Config, driver string, data []byte, fromClass bool) error {
	var p parameters
	if err := jsonconf.Strict(data, &p); err != nil {
		return err
	}
	var errs []error
	if want := driver + "/" + configVersion; p.APIVersion != want {
		errs = append(errs, &netnsmove.FieldError{Field: "apiVersion", Value: p.APIVersion, Reason: "want " + want})
	}
	if p.Kind != configKind {
		errs = append(errs, &netnsmove.FieldError{Field: "kind", Value: p.Kind, Reason: "want " + configKind})
	}
	var named map[string]json.RawMessage
	if err := errors.Join(append(errs, json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &named))...); err != nil {
		return err
	}
	from, to := reflect.ValueOf(p.Config), reflect.ValueOf(config).Elem()
	for field := range to.Type().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for key, value := range named {
			if !strings.EqualFold(key, name) {
				continue
			}
			// Even null is refused: it would lift the limits that the class has set.
			if name == "vf" && !fromClass {
				return &netnsmove.FieldError{Field: name, Value: string(value), Reason: "these settings confine the pod, so only a DeviceClass may give them"}
			}
			to.FieldByIndex(field.Index).Set(from.FieldByIndex(field.Index))
		}
	}
	return nil
}
