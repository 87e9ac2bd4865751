// Package space shares a node's free disk space among its replicas.
//
// The free space includes the reserve, whether or not its file is there. As it falls:
//
//	below 1 1/4 reserves  puts are refused
//	below 1               puts that were taken have all been written, and so have snapshots
//	                      that no commit waits for
//	below 1/2             a replica is sent only the frames that a commit waits for
//	below 1/4             no frame is written, which leaves room for a checkpoint, or for the
//	                      copy of a file that has an unreadable sector
//	below 1/16            only the ledger writes
package space

import (
	"errors"
	"sync"

	"github.com/holdfast/holdfast/filestore"
)

// maxGrant is the largest grant. A roomy disk gives this much, so its grants do not change.
const maxGrant = 1 << 30

// Budget is one disk's free space, and what has been promised out of it. Its methods are
// safe for concurrent use.
type Budget struct {
	reserve *filestore.Reserve

	mu   sync.Mutex
	room filestore.Room
	// free is the last measurement, less what the stores have written since.
	free int64
	// claimed totals the claims of the open accounts.
	claimed  int64
	accounts int64
}

// NewBudget returns the budget of the reserve's disk. It has no room until the first Check.
func NewBudget(reserve *filestore.Reserve) *Budget { return &Budget{reserve: reserve} }

// Check looks after the reserve and measures the disk. Call it several times a second.
func (b *Budget) Check() (filestore.Room, error) {
	room, err := b.reserve.Check()
	b.mu.Lock()
	b.room = room
	b.mu.Unlock()
	return room, errors.Join(err, b.measure())
}

func (b *Budget) measure() error {
	free, err := b.reserve.Free()
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.free = free
	}
	return err
}

// markRoom is more than a log's mark takes, which does not shrink with a small reserve.
const markRoom = 5 << 10

func (b *Budget) frameFloor() int64  { return max(b.reserve.Size()/4, b.ledgerFloor()+markRoom) }
func (b *Budget) ledgerFloor() int64 { return b.reserve.Size() / 16 }

// unclaimed returns the space above the reserve that is promised to nobody. It may be negative.
func (b *Budget) unclaimed() int64 { return b.free - b.reserve.Size() - b.claimed }

// share returns how much of that one replica may promise to puts. It may preallocate as
// much again, and all of them may do both at once.
func (b *Budget) share() int64 { return b.unclaimed() / (2 * max(b.accounts, 1)) }

// Account is one replica's part of a budget. The nil Account has room for anything.
type Account struct {
	budget *Budget
	// puts and snapshot are its claims: bytes that it expects to write.
	puts, snapshot int64
	// granted is its latest grant.
	granted int64
}

// Open returns an account, which is nil if the budget is.
func (b *Budget) Open() *Account {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts++
	return &Account{budget: b}
}

// Close gives up the account's claims and its share.
func (a *Account) Close() {
	if a == nil {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts, b.claimed = b.accounts-1, b.claimed-a.puts-a.snapshot
}

// Grant says how many bytes of puts a primary may have in flight.
type Grant struct {
	// Now is what it may take at once. Later is the most that it could be granted.
	Now, Later int64
}

// Unlimited is the grant of a roomy disk.
func Unlimited() Grant { return Grant{Now: maxGrant, Later: maxGrant} }

// Demand is what a primary's puts need, in bytes.
type Demand struct {
	// InFlight have been taken and are yet to be applied.
	InFlight int64
	// Wanted is the size of a put that was too large for its grant, and may come again.
	Wanted int64
}

// Allowance is what a replica's disk can take.
type Allowance struct {
	Room  filestore.Room
	Grant Grant
}

// Update says what the primary's puts need, and how many bytes of a snapshot are yet to be
// written. No other replica is promised those.
func (a *Account) Update(puts Demand, snapshot int64) Allowance {
	if a == nil {
		return Allowance{Grant: Unlimited()}
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	// A primary may take puts on the other replicas' grants. Those get no claim here.
	a.claim(min(puts.InFlight, max(a.puts, a.granted)), snapshot)

	allowance := Allowance{Room: b.room}
	switch size := b.reserve.Size(); {
	case b.free-(b.claimed-a.puts) < size/2:
		allowance.Room = filestore.Exhausted
	case b.free < size:
		allowance.Room = max(b.room, filestore.Low)
	case b.room == filestore.Plenty:
		if puts.Wanted <= b.unclaimed() {
			a.claim(a.puts+puts.Wanted, snapshot)
		}
		bound := func(more int64) int64 { return min(max(a.puts+more, 0), maxGrant) }
		allowance.Grant = Grant{Now: bound(min(b.share(), b.unclaimed())), Later: bound(b.unclaimed())}
	}
	a.granted = allowance.Grant.Now
	return allowance
}

func (a *Account) claim(puts, snapshot int64) {
	a.budget.claimed += puts - a.puts + snapshot - a.snapshot
	a.puts, a.snapshot = puts, snapshot
}

// ClaimSnapshot claims room for a snapshot. If there is too little it claims none, and
// returns how many bytes are lacking.
func (a *Account) ClaimSnapshot(bytes int64, useReserve bool) (lacking int64) {
	if a == nil {
		return 0
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.claim(a.puts, 0)
	available := b.unclaimed()
	if useReserve {
		available += b.reserve.Size() - b.frameFloor()
	}
	if bytes > available {
		return bytes - available
	}
	a.claim(a.puts, bytes)
	return 0
}
