//! The warning, at finalize, about messages that the program never received.

use crate::context::Channel;
use crate::peer::PeerId;
use crate::pt2pt::Unreceived;

/// How many kinds of message the warning names.
const MOST_NAMED: usize = 4;

pub(crate) fn describe_unreceived(me: PeerId, unreceived: &Unreceived) -> String {
    let messages = |count: u64| if count == 1 { "1 message".to_owned() } else { format!("{count} messages") };
    let named = unreceived.iter().take(MOST_NAMED).map(|(&(channel, sender, tag), &(count, bytes))| {
        let place = if channel.is(Channel::Matched) {
            "that a matched probe took".to_owned()
        } else {
            format!("on {}", channel.context().describe())
        };
        format!("{} from rank {sender} with tag {tag} {place} ({bytes} bytes)", messages(count))
    });
    let others: u64 = unreceived.values().skip(MOST_NAMED).map(|&(count, _)| count).sum();
    let list: Vec<_> = named.chain((others > 0).then(|| format!("{others} more"))).collect();
    format!("rank {me} finalized without receiving {}; give every send a matching receive", list.join(", "))
}
