package backup

import (
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
)

const (
	// pageSize is what a page grows to, unless one message is larger. It is half of what
	// a cluster takes by default, so that any other cluster will take the page.
	pageSize = 512 << 10
	// pageHeading is the most that a page takes beyond its settings and items.
	pageHeading = names.Max + 64
)

var errPageFull = errors.New("the page is full")

// pager cuts captured queues into pages.
type pager struct {
	partition Partition
	exports   []*queue.Export
	// begun is set once the first export has had a page.
	begun bool
	// groups is those of its groups that no page has had yet.
	groups []queue.GroupSpec
}

// next returns the next page. After an error it can be called again for the same one.
func (p *pager) next(maxBytes int) (page Page, err error) {
	if len(p.exports) == 0 {
		return page, nil
	}
	x := p.exports[0]
	page.Queue, page.First = x.Name, !p.begun
	room := min(maxBytes, pageSize) - pageHeading
	if page.First {
		if page.Settings, p.groups, err = firstSettings(&x.Definition, room); err != nil {
			return page, err
		}
	}
	if len(p.groups) > 0 {
		if !page.First {
			page.Settings, p.groups = packGroups(p.groups, room)
		}
		p.begun = true
		return page, nil
	}
	room -= len(page.Settings)
	for err == nil {
		var pieces []queue.Piece
		if pieces, err = ahead(x); err != nil {
			break
		}
		if len(pieces) == 0 {
			page.Last = true
			break
		}
		var taken int
		taken, err = p.fill(&page, pieces, room)
		x.Advance(taken)
	}
	// After an error the page ends where it has got to, and the next one tries again.
	if err != nil && !errors.Is(err, errPageFull) && len(page.Items) == 0 {
		return page, err
	}
	p.begun = !page.Last
	if page.Last {
		p.exports[0], p.exports = nil, p.exports[1:]
	}
	return page, nil
}

func ahead(x *queue.Export) (_ []queue.Piece, err error) {
	defer queue.CatchUnreadable(&err)
	return x.Ahead(), nil
}

// fill adds some leading pieces to a page, and returns how many.
func (p *pager) fill(page *Page, pieces []queue.Piece, room int) (int, error) {
	add := func(i int, m *queue.Message) error {
		before := len(page.Items)
		page.Items = pieces[i].Append(page.Items, *m)
		// A piece that is too large for any page has one to itself.
		if len(page.Items) > room && (before > 0 || page.First) {
			page.Items = page.Items[:before]
			return errPageFull
		}
		return nil
	}
	if !isMessage(&pieces[0]) {
		if err := add(0, &queue.Message{}); err != nil {
			return 0, err
		}
		return 1, nil
	}
	var messages []queue.Ref
	for i, left := 0, room-len(page.Items); i < len(pieces) && isMessage(&pieces[i]) && (i == 0 || left > 0); i++ {
		messages, left = append(messages, pieces[i].Ref), left-pieces[i].Size
	}
	return p.partition.Read(messages, func(i int, m *queue.Message) error {
		if err := add(i, m); err != nil {
			return err
		}
		page.Messages++
		page.Bytes += uint64(pieces[i].Size)
		return nil
	})
}

func isMessage(piece *queue.Piece) bool { return piece.Ref != queue.Ref{} }
