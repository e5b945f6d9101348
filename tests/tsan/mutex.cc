// Tells ThreadSanitizer what absl::Mutex does, since the system's Abseil is not built to.
//
// Each function here stands in front of the library's. They are hidden from other libraries, so
// gRPC's own locks order nothing, and cannot mask a race between two calls.
#include "absl/synchronization/mutex.h"

#include <sanitizer/tsan_interface.h>

#include "absl/base/call_once.h"
#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/notification.h"
#include "tests/tsan/abseil.h"

namespace {

// Each of these three spans a call to the library.
auto Locking(absl::Mutex* mutex, unsigned flags = 0) {
  __tsan_mutex_pre_lock(mutex, flags);
  return absl::Cleanup([=] { __tsan_mutex_post_lock(mutex, flags, 0); });
}

auto Unlocking(absl::Mutex* mutex, unsigned flags = 0) {
  __tsan_mutex_pre_unlock(mutex, flags);
  return absl::Cleanup([=] { __tsan_mutex_post_unlock(mutex, flags); });
}

auto Waiting(absl::Mutex* mutex) {
  (void)Unlocking(mutex);
  return Locking(mutex);
}

template <class Attempt>
bool Try(absl::Mutex* mutex, unsigned flags, Attempt attempt) {
  flags |= __tsan_mutex_try_lock;
  __tsan_mutex_pre_lock(mutex, flags);
  const bool locked = attempt();
  __tsan_mutex_post_lock(mutex, locked ? flags : flags | __tsan_mutex_try_lock_failed, 0);
  return locked;
}

}  // namespace

namespace absl {
ABSL_NAMESPACE_BEGIN

HIDDEN Mutex::~Mutex() {
  REAL(void, "_ZN*5MutexD1Ev", this);
  __tsan_mutex_destroy(this, 0);
}

HIDDEN void Mutex::Lock() {
  const auto locking = Locking(this);
  REAL(void, "_ZN*5Mutex4LockEv", this);
}

HIDDEN void Mutex::ReaderLock() {
  const auto locking = Locking(this, __tsan_mutex_read_lock);
  REAL(void, "_ZN*5Mutex10ReaderLockEv", this);
}

HIDDEN void Mutex::Unlock() {
  const auto unlocking = Unlocking(this);
  REAL(void, "_ZN*5Mutex6UnlockEv", this);
}

HIDDEN void Mutex::ReaderUnlock() {
  const auto unlocking = Unlocking(this, __tsan_mutex_read_lock);
  REAL(void, "_ZN*5Mutex12ReaderUnlockEv", this);
}

HIDDEN bool Mutex::TryLock() {
  return Try(this, 0, [this] { return REAL(bool, "_ZN*5Mutex7TryLockEv", this); });
}

HIDDEN bool Mutex::ReaderTryLock() {
  return Try(this, __tsan_mutex_read_lock,
             [this] { return REAL(bool, "_ZN*5Mutex13ReaderTryLockEv", this); });
}

HIDDEN bool Mutex::LockWhenWithDeadline(const Condition& cond, Time deadline) {
  const auto locking = Locking(this);
  return REAL(bool, "_ZN*5Mutex20LockWhenWithDeadlineERKNS0_9ConditionENS0_4TimeE", this, &cond,
              deadline);
}

HIDDEN bool Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  const auto waiting = Waiting(this);
  return REAL(bool, "_ZN*5Mutex17AwaitWithDeadlineERKNS0_9ConditionENS0_4TimeE", this, &cond,
              deadline);
}

HIDDEN bool CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  const auto waiting = Waiting(mu);
  return REAL(bool, "_ZN*7CondVar16WaitWithDeadlineEPNS0_5MutexENS0_4TimeE", this, mu, deadline);
}

// The rest are made of those, since the library's would call its own.
HIDDEN void Mutex::LockWhen(const Condition& cond) { LockWhenWithDeadline(cond, InfiniteFuture()); }
HIDDEN bool Mutex::LockWhenWithTimeout(const Condition& cond, Duration timeout) {
  return LockWhenWithDeadline(cond, Now() + timeout);
}
HIDDEN void Mutex::Await(const Condition& cond) { AwaitWithDeadline(cond, InfiniteFuture()); }
HIDDEN bool Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  return AwaitWithDeadline(cond, Now() + timeout);
}
HIDDEN void CondVar::Wait(Mutex* mu) { WaitWithDeadline(mu, InfiniteFuture()); }
HIDDEN bool CondVar::WaitWithTimeout(Mutex* mu, Duration timeout) {
  return WaitWithDeadline(mu, Now() + timeout);
}
HIDDEN void ReleasableMutexLock::Release() { std::exchange(mu_, nullptr)->Unlock(); }

HIDDEN Notification::~Notification() { const MutexLock lock(&mutex_); }
HIDDEN void Notification::Notify() {
  const MutexLock lock(&mutex_);
  notified_yet_ = true;
}
HIDDEN bool Notification::WaitForNotificationWithDeadline(Time deadline) const {
  const MutexLock lock(&mutex_);
  return mutex_.AwaitWithDeadline(Condition(this, &Notification::HasBeenNotified), deadline);
}
HIDDEN bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return WaitForNotificationWithDeadline(Now() + timeout);
}
HIDDEN void Notification::WaitForNotification() const {
  WaitForNotificationWithDeadline(InfiniteFuture());
}

// call_once waits in this for the thread that came first.
HIDDEN uint32_t base_internal::SpinLockWait(std::atomic<uint32_t>* w, int n,
                                            const SpinLockWaitTransition trans[],
                                            SchedulingMode scheduling_mode) {
  const absl::Cleanup acquire = [w] { __tsan_acquire(w); };
  return REAL(uint32_t,
              "_ZN*13base_internal12SpinLockWaitEPSt6atomicIjEiPKNS1_22SpinLockWaitTransitionENS1_"
              "14SchedulingModeE",
              w, n, trans, scheduling_mode);
}

ABSL_NAMESPACE_END
}  // namespace absl
