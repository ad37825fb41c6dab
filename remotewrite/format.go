package remotewrite

import (
	"fmt"
	"mime"
	"net/http"
	"strings"
)

// Version is a version of the protocol.
type Version uint8

// The versions. The zero value is 1.0.
const (
	V1 Version = iota
	V2
)

func (v Version) String() string {
	if v == V2 {
		return "2.0"
	}
	return "1.0"
}

func (v Version) other() Version { return V2 - v }

// Encoding is the compression of a body.
type Encoding uint8

// The encodings. Snappy is the block format.
const (
	Snappy Encoding = iota
	Zstd
	// Uncompressed is for a body that was made in this process. No header asks for it.
	Uncompressed
)

// Format says how to read a body.
type Format struct {
	Version  Version
	Encoding Encoding
	// Relayed says that the body is from [Request.Only], and that its declarations are to be believed.
	Relayed bool
}

const (
	protobufType  = "application/x-protobuf"
	messageV1     = "prometheus.WriteRequest"
	messageV2     = "io.prometheus.write.v2.Request"
	contentTypeV2 = protobufType + ";proto=" + messageV2
)

// FormatOf reads a request's headers. Missing ones mean 1.0 and snappy. An error
// calls for status 415.
func FormatOf(h http.Header) (Format, error) {
	version, err := versionOf(h.Get("Content-Type"))
	if err != nil {
		return Format{}, err
	}
	switch encoding := h.Get("Content-Encoding"); strings.ToLower(encoding) {
	case "", "snappy":
		return Format{Version: version, Encoding: Snappy}, nil
	case "zstd":
		return Format{Version: version, Encoding: Zstd}, nil
	default:
		return Format{}, fmt.Errorf("unsupported Content-Encoding %.100q: use snappy or zstd", encoding)
	}
}

func versionOf(contentType string) (Version, error) {
	// Parsing allocates, so the usual spellings skip it.
	switch contentType {
	case "", protobufType:
		return V1, nil
	case contentTypeV2:
		return V2, nil
	}
	if media, params, err := mime.ParseMediaType(contentType); err == nil && media == protobufType {
		switch params["proto"] {
		case "", messageV1:
			return V1, nil
		case messageV2:
			return V2, nil
		}
	}
	return 0, fmt.Errorf("unsupported Content-Type %.100q: use %s for 1.0, or %s for 2.0", contentType, protobufType, contentTypeV2)
}
