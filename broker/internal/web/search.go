package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

const rowsPerPage = 20

// order is a way to sort the queues.
type order string

const worstFirst order = "worst"

var orders = map[order]func(a, b *row) int{
	worstFirst: func(a, b *row) int { return wire.WorstFirst(&a.QueueSummary, &b.QueueSummary) },
	"name": func(a, b *row) int {
		return cmp.Or(strings.Compare(a.lowerName, b.lowerName), strings.Compare(a.Name, b.Name))
	},
	"backlog": mostFirst(func(r *row) uint64 { return r.OwedOrZero().Backlog }),
	"dead":    mostFirst(func(r *row) uint64 { return r.OwedOrZero().Dead }),
	"age":     mostFirst(func(r *row) uint64 { return uint64(r.OwedOrZero().OldestAge) }),
	"size": mostFirst(func(r *row) uint64 {
		if r.Bytes == nil {
			return 0
		}
		return *r.Bytes
	}),
}

func mostFirst(measure func(*row) uint64) func(a, b *row) int {
	return func(a, b *row) int {
		return cmp.Or(cmp.Compare(measure(b), measure(a)), strings.Compare(a.Name, b.Name))
	}
}

// search is what a page asks to be shown of the queues.
type search struct {
	// text is part of a name, in lower case.
	text        string
	onlyTrouble bool
	order       order
	// page counts from 1.
	page int
}

func parseSearch(query url.Values) (search, error) {
	s := search{
		text: strings.ToLower(strings.TrimSpace(query.Get("search"))), onlyTrouble: query.Get("only") == "trouble",
		order: cmp.Or(order(query.Get("sort")), worstFirst),
	}
	if orders[s.order] == nil {
		return s, fmt.Errorf("sort is %.40q, and must be one of %q", s.order, slices.Sorted(maps.Keys(orders)))
	}
	page, err := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	if err != nil || page < 1 {
		return s, fmt.Errorf("page is %.40q, and must be a number from 1", query.Get("page"))
	}
	s.page = page
	return s, nil
}

// found is one page of a search's result.
type found struct {
	// Now is this node's time, against which the rows' times are read.
	Now    time.Time `json:"now"`
	Queues []*row    `json:"queues"`
	// Page is the last one if a later one was asked for.
	Page     int `json:"page"`
	Pages    int `json:"pages"`
	Matching int `json:"matching"`
	// Total and those after it count all queues, matching or not.
	Total     int                   `json:"total"`
	Troubled  map[wire.Severity]int `json:"troubled"`
	Uncounted int                   `json:"uncounted"`
}

func (s search) in(o *overview) found {
	matching := []*row{}
	for _, r := range o.sorted[s.order]() {
		if strings.Contains(r.lowerName, s.text) && (!s.onlyTrouble || len(r.Trouble) > 0) {
			matching = append(matching, r)
		}
	}
	pages := max(1, (len(matching)+rowsPerPage-1)/rowsPerPage)
	page := min(s.page, pages)
	return found{
		Now: time.Now(), Queues: matching[(page-1)*rowsPerPage : min(page*rowsPerPage, len(matching))],
		Page: page, Pages: pages, Matching: len(matching), Total: len(o.byName), Troubled: o.troubled, Uncounted: o.uncounted,
	}
}
