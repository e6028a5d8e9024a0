using Unity.MLAgents;

namespace Playbridge
{
    /// <summary>Agent's own two ways to pay, with the name of a part of its <see cref="RewardParts"/>.</summary>
    public static class AgentRewards
    {
        /// <summary>Pays as <c>AddReward(amount)</c> does.</summary>
        public static void AddReward(this Agent agent, string part, float amount)
        {
            var parts = PartsOf(agent);
            agent.AddReward(amount);
            parts.Add(part, amount);
        }

        /// <summary>As <c>SetReward(amount)</c>: it replaces what all parts have paid since the last decision.</summary>
        public static void SetReward(this Agent agent, string part, float amount)
        {
            var parts = PartsOf(agent);
            agent.SetReward(amount);
            parts.ClearUnreported();
            parts.Add(part, amount);
        }

        static RewardParts PartsOf(Agent agent)
        {
            var parts = agent.GetComponent<RewardParts>();
            if (parts == null)
                throw new UnityAgentsException($"Add a Reward Parts component to {agent.name}, and list the parts in it.");
            return parts;
        }
    }
}
