package remotewrite

// Only returns the request with just the listed entries, in ascending order, and
// its metadata. Call it before any Drop or Edit, and use it before the next.
func (r *Request) Only(entries []int) Payload { return subset{r, entries} }

type subset struct {
	request *Request
	entries []int
}

func (s subset) Native() Version { return s.request.Version }

func (s subset) Encode(v Version) Body {
	r, listed, removed := s.request, s.entries, s.request.removed
	var hidden []int
	for i := range r.Entries {
		if len(listed) > 0 && listed[0] == i {
			listed = listed[1:]
		} else if !r.Entries[i].dropped {
			r.Drop(i)
			hidden = append(hidden, i)
		}
	}
	body := r.encode(v)
	for _, i := range hidden {
		r.Entries[i].dropped = false
	}
	r.removed = removed
	return body
}
