package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/remotewrite"
)

func TestALeaseIsExtendedOnlyWhileNoGuardReachesValkey(t *testing.T) {
	server := harness.StartValkey(t)
	wires := []*wire{startWire(t, server.Address), startWire(t, server.Address)}
	owner, other, operator := join(t, wires[0].url, window), join(t, wires[1].url, window), join(t, server.URL, window)
	operator.do("HDEL", membersKey, operator.id)
	owner.step()
	for i, g := range []*guard{owner, other} {
		if owner.AllCutOff() {
			t.Fatalf("all are cut off after %d of 2 wires are", i)
		}
		wires[i].target.Store("")
		g.Heartbeat(nil)
	}
	if !owner.AllCutOff() || !other.isRecovering() {
		t.Fatal("the owner can't keep its lease")
	}

	// As when Valkey's password has changed, and a rollout brings the first guard that has it.
	operator.outlastMembership(owner)
	operator.outlastMembership(other)
	newcomer := join(t, server.URL, window)
	if owner.AllCutOff() || !newcomer.isRecovering() {
		t.Error("the owner and the newcomer could both hold the lease")
	}
}

func TestAnOwnerKeepsItsLeaseWhenValkeyComesBackEmpty(t *testing.T) {
	url := harness.StartValkey(t).URL
	owner, other := join(t, url, window), join(t, url, window)
	owner.step()
	other.step()
	epoch := owner.link.Epoch()
	owner.do("FLUSHALL")
	for _, g := range []*guard{other, other, owner, other} {
		g.step()
	}
	if epoch == 0 || owner.link.Epoch() != epoch || other.link.Owner() == nil {
		t.Errorf("the owner's epoch went from %d to %d, and the other's is %d", epoch, owner.link.Epoch(), other.link.Epoch())
	}
}

func TestWorkAsOwnerEndsWithTheLease(t *testing.T) {
	g := join(t, harness.StartValkey(t).URL, window)
	g.step()
	deadline, cancel := context.WithTimeout(t.Context(), g.leaseTime())
	defer cancel()
	ctx, stop := g.link.WhileOwner(deadline)
	defer stop()
	harness.Check(t, ctx.Err())
	g.link.Close()
	if <-ctx.Done(); deadline.Err() != nil {
		t.Error("the work went on")
	}
}

func TestAForgottenTenantLeavesItsSuccessorTheLease(t *testing.T) {
	url := harness.StartValkey(t).URL
	g, other := join(t, url, window), join(t, url, window)
	g.step()
	forgotten := g.link
	g.link = g.Tenant("", g.set)
	g.step()
	forgotten.Forget()
	if other.step(); g.link.Epoch() == 0 || other.link.Epoch() != 0 {
		t.Errorf("the epochs are %d and %d", g.link.Epoch(), other.link.Epoch())
	}
}

func TestARelayEndsWhenItsGuardFallsSilent(t *testing.T) {
	url := harness.StartValkey(t).URL
	g, lost := join(t, url, window), join(t, url, window)
	lost.step()
	g.link.AskForOwner()
	owner, answered := g.link.Owner(), make(chan remotewrite.Answer, 1)
	go func() { answered <- owner.Relay(t.Context(), new(remotewrite.Builder), nil) }()
	g.outlastMembership(lost)
	g.Heartbeat(nil)
	select {
	case answer := <-answered:
		if !answer.Retryable() || !strings.Contains(string(answer.Body), owner.Address) {
			t.Errorf("the answer is %+v", answer)
		}
	case <-time.After(relayTimeout / 2):
		t.Error("the relay hangs")
	}
}

func TestOnlyAGuardThatNeverJoinedIsExpelledForItsWindow(t *testing.T) {
	server := harness.StartValkey(t)
	wire := startWire(t, "")
	running, late := join(t, server.URL, window), join(t, wire.url, time.Minute)
	wire.target.Store(server.Address)
	late.Heartbeat(nil)
	if mismatch := new(MismatchError); len(late.Expelled()) == 0 || !errors.As(<-late.Expelled(), &mismatch) {
		t.Error("the late guard goes on")
	}

	running.do("FLUSHALL")
	join(t, server.URL, time.Minute)
	if running.Heartbeat(nil); running.Up() || len(running.Expelled()) > 0 {
		t.Error("the running guard should work alone")
	}
}
