using Unity.InferenceEngine;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>Does in code what is usually done in the Inspector: gives an agent its components.</summary>
    public static class AgentFactory
    {
        const int DecisionPeriod = 5; // fixed updates, so ten decisions a second

        /// <summary>
        /// A new agent. It follows a trainer if one is listening, or else its model if it has one,
        /// or else its heuristic.
        /// </summary>
        public static T Create<T>(
            string behavior, int observations, ActionSpec actions, ModelAsset model, params string[] rewardParts)
            where T : Agent
        {
            // An agent reads its parameters as soon as it is enabled, so it stays off until it is whole.
            var body = new GameObject(typeof(T).Name);
            body.SetActive(false);

            var parameters = body.AddComponent<BehaviorParameters>();
            parameters.BehaviorName = behavior;
            parameters.BrainParameters.VectorObservationSize = observations;
            parameters.BrainParameters.ActionSpec = actions;
            parameters.Model = model;

            body.AddComponent<RewardParts>().names = rewardParts;
            var agent = body.AddComponent<T>();
            var requester = body.AddComponent<DecisionRequester>();
            requester.DecisionPeriod = DecisionPeriod;
            requester.TakeActionsBetweenDecisions = false;

            body.SetActive(true);
            return agent;
        }
    }
}
