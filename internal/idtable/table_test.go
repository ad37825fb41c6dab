package idtable

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestAgreesWithAMap(t *testing.T) {
	for seed, distinct := range []int{5, 300, 3 * splitAt} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		ids := make([]uint64, distinct) // the first is 0, which is an id like any other
		for i := range ids[1:] {
			ids[i+1] = random.Uint64()
		}
		var table Table
		model := map[uint64]uint32{}
		for step := range 20 * distinct {
			id := ids[random.IntN(distinct)]
			want, got := model[id], uint32(0)
			if random.IntN(3) == 0 {
				got = table.Delete(id)
				delete(model, id)
			} else {
				model[id] = 1 + random.Uint32N(1000)
				got = table.Put(id, model[id])
			}
			if got != want || table.Len() != len(model) {
				t.Fatalf("step %d: the old value is %d of %d entries, want %d of %d", step, got, table.Len(), want, len(model))
			}
		}

		maps.DeleteFunc(model, func(_ uint64, value uint32) bool { return value > 100 })
		listed := map[uint64]uint32{}
		for shard := range Shards {
			table.DeleteFunc(shard, func(_ uint64, value uint32) bool { return value > 100 })
			maps.Insert(listed, table.Shard(shard))
		}
		if !maps.Equal(listed, model) {
			t.Fatalf("the shards list %d entries, want %d", len(listed), len(model))
		}
		values := make([]uint32, distinct)
		table.GetAll(ids, values)
		for i, id := range ids {
			if values[i] != model[id] {
				t.Fatalf("GetAll gives %d for %x, want %d", values[i], id, model[id])
			}
		}
	}
}

func TestAnEntryCostsNoMoreThanStated(t *testing.T) {
	var table Table
	random := rand.New(rand.NewPCG(1, 0))
	for table.Len() < 500_000 {
		if table.Put(random.Uint64(), 1); table.Len()%50_000 != 0 {
			continue
		}
		buckets := 0
		for _, s := range table.shards {
			buckets += s.buckets
		}
		if buckets*64 > table.Len()*BytesPerEntry+Shards*64 {
			t.Fatalf("%d entries take %d bytes", table.Len(), buckets*64)
		}
	}
}

func TestALargeShardIsKeptFuller(t *testing.T) {
	var table Table
	random := rand.New(rand.NewPCG(2, 0))
	ids := make([]uint64, 60_000)
	for i := range ids {
		ids[i] = random.Uint64() >> shardBits
		table.Put(ids[i], uint32(i+1))
		if bytes := table.shards[0].buckets * 64; i > 25_000 && bytes > 17*table.Len() {
			t.Fatalf("%d entries take %d bytes", table.Len(), bytes)
		}
	}
	values := make([]uint32, len(ids))
	table.GetAll(ids, values)
	for i, value := range values {
		if value != uint32(i+1) || table.Get(ids[i]+1) != 0 {
			t.Fatalf("entry %d has the value %d", i+1, value)
		}
	}
}
