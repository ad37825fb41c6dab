// Package remotewrite reads, edits and sends Prometheus remote-write requests,
// versions 1.0 and 2.0, without building objects for them.
//
// A [Decoder] turns a body into a [Request], which has an entry with an id for
// each series. The caller drops or edits entries, and a [Client] sends what is
// left. What nobody changed goes out bit for bit, except that labels are sorted
// and those with empty values left out. A [Builder] makes requests from scratch.
//
// Inside, a parser checks a message and finds its entries, a reader reads them on
// demand, and an encoder writes them again in either version.
//
// Every string that a Request returns borrows its pooled buffer, and is void
// after [Request.Release].
package remotewrite
