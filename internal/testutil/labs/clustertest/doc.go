// Package clustertest holds the tests that run on a real cluster; package cluster says how to write one.
// The lab_ files test the lab itself.
package clustertest
