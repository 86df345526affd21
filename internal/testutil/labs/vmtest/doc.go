// Package vmtest holds the tests that run in a guest with PCI NICs; package vm says how to write one.
// The lab_ file tests the lab itself.
package vmtest
