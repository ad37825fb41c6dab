package remotewrite_test

import (
	"fmt"
	"log"

	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// A proxy drops a debugging metric, and takes a label out of the rest.
func Example() {
	var sender remotewrite.Builder
	samples := []series.Sample{{Timestamp: 1_800_000_000_000, Value: 1}}
	sender.Add(series.FromStrings("__name__", "debug_info", "job", "api"), samples, nil, nil)
	sender.Add(series.FromStrings("__name__", "logins_total", "job", "api", "user", "ann"), samples, nil, nil)

	decoder := remotewrite.NewDecoder(remotewrite.Options{Hasher: series.NewHasher(42)})
	request, err := decoder.Decode(sender.Encode(remotewrite.V1).Snappy, remotewrite.Format{})
	if err != nil {
		log.Fatal(err)
	}
	withoutUser := &series.Edit{Remove: []string{"user"}}
	for i := range request.Entries {
		if labels, err := request.Labels(nil, i); err != nil || labels.Metric() == "debug_info" {
			request.Drop(i)
		} else {
			request.Edit(i, withoutUser)
		}
	}

	// A Client would send this body. Here it is read again instead.
	forwarded, err := decoder.Decode(request.Encode(remotewrite.V1).Snappy, remotewrite.Format{})
	if err != nil {
		log.Fatal(err)
	}
	labels, _ := forwarded.Labels(nil, 0)
	fmt.Println(labels, request.Kept().Samples, "kept,", request.Removed().Samples, "removed")
	forwarded.Release()
	request.Release()
	// Output: logins_total{job="api"} 1 kept, 1 removed
}
