package main

import (
	"encoding/json"
	"errors"
	"os"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
)

// networkStatus is one entry of the network-status annotation.
type networkStatus struct {
	Name       string          `json:"name"`
	Interface  string          `json:"interface,omitempty"`
	IPs        []string        `json:"ips,omitempty"`
	MAC        string          `json:"mac,omitempty"`
	MTU        int             `json:"mtu,omitempty"`
	Default    bool            `json:"default,omitempty"`
	DNS        types.DNS       `json:"dns"`
	Gateway    []string        `json:"gateway,omitempty"`
	DeviceInfo json.RawMessage `json:"device-info,omitempty"`
}

// statusOf gives an entry for each of a result's interfaces that is in the sandbox, or one bare entry if none is.
func statusOf(a attachment, versioned types.Result, deviceInfoFile string) ([]networkStatus, error) {
	result, err := current.NewResultFromResult(versioned)
	if err != nil {
		return nil, err
	}
	common := networkStatus{Name: a.Name, DNS: result.DNS}
	if common.DeviceInfo, err = os.ReadFile(deviceInfoFile); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, route := range result.Routes {
		if ones, _ := route.Dst.Mask.Size(); ones == 0 && route.GW != nil {
			common.Gateway = append(common.Gateway, route.GW.String())
		}
	}
	var statuses []networkStatus
	for i, link := range result.Interfaces {
		if link.Sandbox == "" {
			continue
		}
		status := common
		status.Interface, status.MAC, status.MTU = link.Name, link.Mac, link.Mtu
		for _, ip := range result.IPs {
			if ip.Interface == nil || *ip.Interface == i {
				status.IPs = append(status.IPs, ip.Address.IP.String())
			}
		}
		statuses = append(statuses, status)
	}
	if statuses == nil {
		return []networkStatus{common}, nil
	}
	return statuses, nil
}
