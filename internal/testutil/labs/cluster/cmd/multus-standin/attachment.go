package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// request is one entry of the networks annotation.
type request struct {
	Name             string          `json:"name"`
	Namespace        string          `json:"namespace"`
	Interface        string          `json:"interface"`
	InterfaceRequest string          `json:"interfaceRequest"`
	IPs              []string        `json:"ips"`
	MAC              string          `json:"mac"`
	InfinibandGUID   string          `json:"infiniband-guid"`
	PortMappings     json.RawMessage `json:"portMappings,omitempty"`
	Bandwidth        json.RawMessage `json:"bandwidth,omitempty"`
	DeviceID         string          `json:"deviceID"`
	CNIArgs          map[string]any  `json:"cni-args"`
	DefaultRoute     []string        `json:"default-route"`
}

// attachment is all that ADD and DEL need to know of one network.
type attachment struct {
	Name      string
	Interface string
	Conflist  json.RawMessage
	Request   request
	Resource  string
	DeviceID  string // from Resource
}

// parseNetworks reads either form of the annotation, and fills in namespaces and interface names.
func parseNetworks(annotation, namespace string) ([]request, error) {
	var requests []request
	if strings.ContainsAny(annotation, `[{"`) {
		if err := json.Unmarshal([]byte(annotation), &requests); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", networksAnnotation, err)
		}
	} else if annotation != "" {
		for item := range strings.SplitSeq(annotation, ",") {
			var r request
			r.Name, r.Interface, _ = strings.Cut(strings.TrimSpace(item), "@")
			if namespace, name, ok := strings.Cut(r.Name, "/"); ok {
				r.Namespace, r.Name = namespace, name
			}
			requests = append(requests, r)
		}
	}
	for i := range requests {
		r := &requests[i]
		if r.DefaultRoute != nil {
			return nil, fmt.Errorf("network %s: the stand-in lacks default-route", r.Name)
		}
		r.Namespace = cmp.Or(r.Namespace, namespace)
		r.Interface = cmp.Or(r.Interface, r.InterfaceRequest, fmt.Sprint("net", i+1))
	}
	return requests, nil
}

// conflist turns a definition's config into a list, with the device ID and cni-args in every plugin.
func conflist(config string, r request, deviceID string) ([]byte, error) {
	var list map[string]any
	if err := json.Unmarshal([]byte(config), &list); err != nil || list == nil {
		return nil, errors.Join(errors.New("spec.config is not a JSON object"), err)
	}
	if name, _ := list["name"].(string); name == "" {
		list["name"] = r.Name
	}
	plugins, isList := list["plugins"].([]any)
	if !isList {
		plugins = []any{list}
		list = map[string]any{"cniVersion": list["cniVersion"], "name": list["name"], "plugins": plugins}
	}
	for i, entry := range plugins {
		plugin, ok := entry.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("spec.config: plugins[%d] is not an object", i)
		}
		if deviceID != "" {
			plugin["deviceID"], plugin["pciBusID"] = deviceID, deviceID
		}
		if r.CNIArgs != nil {
			maps.Copy(object(object(plugin, "args"), "cni"), r.CNIArgs)
		}
	}
	return json.Marshal(list)
}

// object returns the JSON object at key, making it if needed.
func object(parent map[string]any, key string) map[string]any {
	child, ok := parent[key].(map[string]any)
	if !ok {
		child = map[string]any{}
		parent[key] = child
	}
	return child
}
