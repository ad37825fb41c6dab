// Package timelines has only tests. They play senders, storages and faults against a whole guard
// on a simulated clock, and judge merging by what PromQL returns beside a direct connection.
package timelines
