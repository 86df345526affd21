// Package netnsmove lends a host NIC to a network namespace, with its addresses
// and routes, and gives it back exactly as it was.
//
// A [Lender] writes a record before it changes anything, and removes the record
// only when it has read the host again and found it restored. So any process can
// be killed at any step: the next [Lender.Lend], [Lender.Return] or
// [Lender.Reconcile], in any process that shares the state directory, repairs
// the NIC. What cannot be told, such as whether a pod is still there, is an
// error and leaves the record alone.
//
// The caller needs CAP_NET_ADMIN and CAP_SYS_ADMIN, and must see the pods'
// namespace paths. With the host's PID namespace and CAP_SYS_PTRACE it can also
// fetch a NIC from a namespace whose path is gone. Threads and namespaces are
// handled inside: no goroutine needs to be locked.
package netnsmove
