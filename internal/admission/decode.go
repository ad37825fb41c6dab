package admission

import (
	"encoding/binary"
	"errors"
	"math"
)

var errCutShort = errors.New("admission record is cut short")

// maxClock is far beyond any real clock, and small enough to count in a float64.
const maxClock = 1 << 50

// ClockOf returns the tenant's clock at the time of a record.
func ClockOf(record []byte) (now float64, err error) {
	if len(record) < headerBytes {
		return 0, errCutShort
	}
	if now = math.Float64frombits(binary.LittleEndian.Uint64(record)); now >= 0 && now < maxClock {
		return now, nil
	}
	return 0, errors.New("admission record has no valid clock")
}

// decoder reads one record after another.
type decoder struct {
	data []byte
	err  error
	// slice is that of the record's clock.
	slice uint64
	// foreign is true for a record that comes from another guard, rather than from disk.
	foreign bool
	// classes holds what the slots of the ledger that wrote the records stand for.
	classes map[uint64]*storedClass
}

type storedClass struct {
	flags   uint64
	metric  string
	charges []storedCharge
	// class is nil until it is used, and may have been collected since.
	class *Class
}

type storedCharge struct {
	flags, definition, key, value uint64
	rule                          string
	by                            []string
}

func (d *decoder) fail(err error) {
	if d.data = nil; d.err == nil {
		d.err = err
	}
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.fail(errCutShort)
		return make([]byte, 8)
	}
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.fail(errCutShort)
		return 0
	}
	d.data = d.data[size:]
	return n
}

func (d *decoder) word() uint64 { return binary.LittleEndian.Uint64(d.bytes(8)) }

func (d *decoder) text() string { return string(d.bytes(d.number())) }

func (d *decoder) defineClass() {
	slot, c := d.number(), &storedClass{flags: d.number(), metric: d.text()}
	for n := d.number(); n > 0 && d.err == nil; n-- {
		ch := storedCharge{flags: d.number(), rule: d.text(), definition: d.word(), key: d.word(), value: d.word()}
		for n := d.number(); n > 0 && d.err == nil; n-- {
			ch.by = append(ch.by, d.text())
		}
		c.charges = append(c.charges, ch)
	}
	if d.classes == nil {
		d.classes = map[uint64]*storedClass{}
	}
	d.classes[slot] = c
}

func (d *decoder) class(slot uint64) *storedClass {
	c := d.classes[slot]
	if c == nil {
		d.fail(errors.New("admission record uses a class before defining it"))
	}
	return c
}

func (c *storedClass) action() Action {
	if c.flags&flagRoute != 0 {
		return Route
	}
	return Forward
}
