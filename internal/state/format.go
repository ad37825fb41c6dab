package state

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// FormatVersion covers the framing in this file and the data of every record.
// Raise it when either changes.
const FormatVersion = 2

// Every file is a header followed by frames. Numbers are little-endian.
//
//	header: magic (8) | version (4) | seed (8) | checksum of these (4)
//	frame:  length (4) | checksum of length (4) | checksum of body (4) | body
//	body:   kind (1) | length of tenant (uvarint) | tenant | data
//
// A frame with no body ends a snapshot. The length has its own checksum so that
// damage to it is not taken for a write cut short. The header must stay as it is
// in all versions: it is how an older guard recognises a newer file.
const (
	magic      = "cardgrd\n"
	headerSize = 24
	frameSize  = 12
	bufferSize = 256 << 10
)

// errTorn means that a file stops in the middle of a write.
var errTorn = errors.New("it ends too early")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type header struct {
	version uint32
	seed    uint64
}

func (h header) appendTo(b []byte) []byte {
	start := len(b)
	b = append(b, magic...)
	b = binary.LittleEndian.AppendUint32(b, h.version)
	b = binary.LittleEndian.AppendUint64(b, h.seed)
	return binary.LittleEndian.AppendUint32(b, checksum(b[start:]))
}

func readHeader(r io.Reader) (header, error) {
	var b [headerSize]byte
	n, err := io.ReadFull(r, b[:])
	switch {
	case !bytes.HasPrefix([]byte(magic), b[:min(n, len(magic))]):
		return header{}, errors.New("it is not a cardguard state file")
	case err != nil:
		return header{}, tornIfShort(err)
	case binary.LittleEndian.Uint32(b[20:]) != checksum(b[:20]):
		return header{}, errors.New("its header has a wrong checksum")
	}
	return header{version: binary.LittleEndian.Uint32(b[8:]), seed: binary.LittleEndian.Uint64(b[12:])}, nil
}

func appendRecord(b []byte, r Record) []byte { return append(appendHead(b, r), r.Data...) }

// appendHead appends all of a record's frame but its data.
func appendHead(b []byte, r Record) []byte {
	start := len(b)
	b = append(b, make([]byte, frameSize)...)
	b = append(b, byte(r.Kind))
	b = binary.AppendUvarint(b, uint64(len(r.Tenant)))
	b = append(b, r.Tenant...)
	sealFrame(b[start:], r.Data)
	return b
}

func endFrame() []byte {
	b := make([]byte, frameSize)
	sealFrame(b, nil)
	return b
}

// sealFrame fills in the start of a frame whose body ends with data.
func sealFrame(frame, data []byte) {
	body := frame[frameSize:]
	binary.LittleEndian.PutUint32(frame, uint32(len(body)+len(data)))
	binary.LittleEndian.PutUint32(frame[4:], checksum(frame[:4]))
	binary.LittleEndian.PutUint32(frame[8:], crc32.Update(checksum(body), castagnoli, data))
}

// scan passes the records of a file of size bytes to visit, up to the first
// fault. It holds one record at a time, and returns the bytes that were good.
func scan(file io.Reader, size int64, kind fileKind, visit func(Record)) (good int64, err error) {
	r := bufio.NewReaderSize(file, int(min(size, bufferSize)))
	if _, err := readHeader(r); err != nil {
		return 0, err
	}
	var body []byte
	for good = headerSize; good < size || kind == snapshotFile; good += frameSize + int64(len(body)) {
		if body, err = readFrame(r, body, size-good); err != nil {
			return good, err
		}
		if len(body) == 0 && kind == snapshotFile && good+frameSize == size {
			return size, nil
		}
		record, err := parseRecord(body)
		if err != nil {
			return good, err
		}
		visit(record)
	}
	return good, nil
}

// readFrame reads the next body into buf, from a file that has left bytes to go.
func readFrame(r *bufio.Reader, buf []byte, left int64) ([]byte, error) {
	var frame [frameSize]byte
	if _, err := io.ReadFull(r, frame[:]); err != nil {
		return nil, tornIfShort(err)
	}
	length := int64(binary.LittleEndian.Uint32(frame[:]))
	switch {
	case frame == [frameSize]byte{} && onlyZeros(r):
		// After a power cut, a file can be longer than what reached the disk.
		return nil, errTorn
	case binary.LittleEndian.Uint32(frame[4:]) != checksum(frame[:4]):
		return nil, errors.New("a record's length has a wrong checksum")
	case length > left-frameSize:
		return nil, errTorn
	}
	buf = slices.Grow(buf[:0], int(length))[:length]
	if _, err := io.ReadFull(r, buf); err != nil {
		return nil, tornIfShort(err)
	}
	if binary.LittleEndian.Uint32(frame[8:]) != checksum(buf) {
		return nil, errors.New("a record has a wrong checksum")
	}
	return buf, nil
}

func parseRecord(body []byte) (Record, error) {
	if len(body) > 0 {
		length, n := binary.Uvarint(body[1:])
		if rest := body[1+max(n, 0):]; n > 0 && length <= uint64(len(rest)) {
			return Record{Kind: Kind(body[0]), Tenant: string(rest[:length]), Data: rest[length:]}, nil
		}
	}
	return Record{}, fmt.Errorf("a record of %d bytes is malformed", len(body))
}

func onlyZeros(r io.ByteReader) bool {
	for {
		if b, err := r.ReadByte(); err != nil || b != 0 {
			return errors.Is(err, io.EOF)
		}
	}
}

func tornIfShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTorn
	}
	return err
}
