package jsapi

import (
	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/plainjson"
)

// pageHeading is more than a paged reply takes beside its items.
const pageHeading = 512

// pageAt returns up to limit items from an offset, and what a reply says of them.
func pageAt[Item any](all []Item, offset, limit int) ([]Item, server.ApiPaged) {
	offset = min(max(offset, 0), len(all))
	return all[offset:min(offset+limit, len(all))], server.ApiPaged{Total: len(all), Offset: offset, Limit: limit}
}

// fitPage returns how many of the items fit in a reply of so many bytes, but at least one if there
// is any. A reply that is cut short must give that count as its limit, since some clients find
// the next page by the limit and others by counting.
func fitPage[Item any](items []Item, room int) int {
	room -= pageHeading
	for i, item := range items {
		if room -= len(plainjson.Encode(item)) + len(","); room < 0 {
			return max(i, 1)
		}
	}
	return len(items)
}
